"""Fits all vocabularies in one Spark job, either from scratch or by continuing those of an earlier model."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkwide.dataset.parent import Parent
from sparkwide.encodings.continuing import predecessors
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.onehot import DEFAULT_MAX_SIZE, OneHot
from sparkwide.encodings.vocabulary import FIRST_KNOWN_ID, FOLDER, SCHEMA, folder_of, write_vocabulary
from sparkwide.spark.arrow import map_batches, spark_schema
from sparkwide.storage.location import Location
from sparkwide.values.text import hashes

_SIZES = pa.schema({"feature": pa.string(), "size": pa.int64()})
_IDS_AT_ONCE = 1 << 16
_HEAD_START = 2  # A new value displaces one that is still in use only if it is more than this many times as frequent.


def fit_vocabularies(counts: DataFrame, encoder: Encoder, root: Location, parent: Parent | None) -> dict[str, int]:
    """Writes the vocabularies under `root`, and returns their sizes by stored name.

    `counts` has the columns feature, key, value and count.
    """
    owners = [f for f in encoder.owners if isinstance(f, OneHot)]
    sizes = {
        f.stored: write_vocabulary(folder_of(root, f.stored), [_given(f, encoder)]) for f in owners if f.vocabulary
    }
    if not (fitted := [f for f in owners if not f.vocabulary]):
        return sizes

    limits = _limits(counts.sparkSession, fitted, encoder.run)
    counts = counts.groupBy("feature", "key", "value").agg(F.sum("count").alias("count"))
    if parent and (continuing := [f for f in fitted if f.buckets]):
        entries = _continued(counts, _known(counts.sparkSession, continuing, encoder, parent), limits, encoder.run)
    else:
        entries = _most_frequent(counts, limits, encoder.run)
    if private := [f.stored for f in fitted if encoder.is_private(f)]:
        entries = entries.withColumn("value", F.when(~F.col("feature").isin(private), F.col("value")))
    in_order = entries.repartition("feature").sortWithinPartitions("feature", "key")
    written = map_batches(in_order, partial(_write, root), ["feature", *SCHEMA.names], _SIZES)
    return sizes | dict(map(tuple, written.collect()))


def _given(owner: OneHot, encoder: Encoder) -> pa.RecordBatch:
    values = owner.token(encoder.values_of(owner, pa.array(owner.vocabulary))).drop_null().unique()
    ids, runs = np.arange(len(values)) + FIRST_KNOWN_ID, np.zeros(len(values), int)
    return pa.record_batch([hashes(values), ids, values, runs, runs], SCHEMA.names).sort_by("key")


def _limits(spark: SparkSession, owners: Sequence[OneHot], run: int) -> DataFrame:
    rows = ", ".join(
        f"('{f.stored}', {f.min_count}, {f.max_size or DEFAULT_MAX_SIZE}, {f.forget_after or run + 1}, {f.buckets})"
        for f in owners
    )
    return F.broadcast(spark.sql(f"SELECT * FROM VALUES {rows} AS t(feature, min_count, room, patience, size)"))


def _most_frequent(counts: DataFrame, limits: DataFrame, run: int) -> DataFrame:
    """Returns the entries of new vocabularies, in which the most frequent value has the first id."""
    return (
        counts.join(limits, "feature")
        .where("count >= min_count")
        .selectExpr("*", "row_number() OVER (PARTITION BY feature ORDER BY count DESC, value, key) AS turn")
        .where("turn <= room")
        .selectExpr("*", f"turn + {FIRST_KNOWN_ID - 1} AS id", f"{run} AS first_run", f"{run} AS last_run")
    )


def _known(spark: SparkSession, features: Sequence[OneHot], encoder: Encoder, parent: Parent) -> DataFrame:
    """Returns the parent's entries for these features, under the stored names that the features have now."""
    before = predecessors(encoder, parent.manifest.encoder)
    names = {before[f.name].stored: f.stored for f in features}
    reader = spark.read.schema(spark_schema(SCHEMA).add("feature", "string"))
    folders = [folder_of(parent.root, stored).for_spark_reader for stored in names]
    entries = reader.option("basePath", (parent.root / FOLDER).for_spark).parquet(*folders)
    return entries.replace([*names], [*names.values()], ["feature"])


def _continued(counts: DataFrame, known: DataFrame, limits: DataFrame, run: int) -> DataFrame:
    """Returns the entries of the continued vocabularies, which hold the values that were seen most recently.

    Known values keep their ids, unless those lie beyond a lowered `max_size`. The other values take the ids of evicted
    values first, so that a table grows only when it must.
    """
    priority = f"last_run DESC, count * if(id IS NULL, 1, {_HEAD_START}) DESC, id NULLS LAST, value, key"
    admitted = (
        known.join(counts.withColumnRenamed("value", "written"), ["feature", "key"], "full")
        .join(limits, "feature")
        .where("id IS NOT NULL OR count >= min_count")
        .withColumn("value", F.coalesce("value", "written"))
        .withColumn("first_run", F.expr(f"coalesce(first_run, {run})"))
        .withColumn("last_run", F.expr(f"if(count IS NULL, last_run, {run})"))
        .where(f"{run} - last_run < patience")
        .selectExpr("*", f"row_number() OVER (PARTITION BY feature ORDER BY {priority}) AS rank")
        .where("rank <= room")
        .withColumn("id", F.expr(f"if(id - {FIRST_KNOWN_ID} < room, id, NULL)"))
    )
    staying = admitted.where("id IS NOT NULL")
    arriving = admitted.selectExpr("*", "count(id) OVER (PARTITION BY feature) AS taken").where("id IS NULL")
    numbered = (
        arriving.selectExpr("*", "row_number() OVER (PARTITION BY feature ORDER BY rank) AS turn")
        .join(_free_ids(staying, limits), ["feature", "turn"], "left")
        .withColumn("id", F.expr(f"coalesce(free_id, taken + turn + {FIRST_KNOWN_ID - 1})"))
    )
    columns = ["feature", *SCHEMA.names]
    return staying.select(columns).union(numbered.select(columns))


def _free_ids(entries: DataFrame, limits: DataFrame) -> DataFrame:
    """Returns the ids of the parent's tables that no entry holds, each with its `turn` to be given out."""
    return (
        limits.where("size > 0")
        .selectExpr("feature", "size", f"explode(sequence(0, size - 1, {_IDS_AT_ONCE})) AS start")
        .selectExpr("feature", f"explode(sequence(start, least(start + {_IDS_AT_ONCE}, size) - 1)) AS place")
        .selectExpr("feature", f"place + {FIRST_KNOWN_ID} AS id")
        .join(entries, ["feature", "id"], "left_anti")
        .selectExpr("feature", "id AS free_id", "row_number() OVER (PARTITION BY feature ORDER BY id) AS turn")
    )


def _write(root: Location, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    def runs() -> Iterator[pa.RecordBatch]:
        for batch in batches:
            ends = pc.run_end_encode(batch["feature"]).run_ends.to_pylist()
            yield from (batch.slice(start, end - start) for start, end in zip([0, *ends], ends, strict=False))

    for feature, entries in groupby(runs(), lambda batch: batch["feature"][0].as_py()):
        yield pa.record_batch([[feature], [write_vocabulary(folder_of(root, feature), entries)]], _SIZES)
