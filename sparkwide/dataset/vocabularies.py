"""Fits all vocabularies in one Spark job, either from scratch or by continuing those of an earlier model."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkwide.config.features import MAX_TABLE_ROWS
from sparkwide.dataset.parent import Parent
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.onehot import OneHot
from sparkwide.encodings.vocabulary import FIRST_KNOWN_ID, FOLDER, SCHEMA, folder_of, write_vocabulary
from sparkwide.spark.arrow import map_batches, spark_schema
from sparkwide.storage.location import Location
from sparkwide.values.text import hashes

_SIZES = pa.schema({"feature": pa.string(), "size": pa.int64()})
_IDS_AT_ONCE = 1 << 16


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
    earlier = [folder_of(parent.root, f.stored) for f in fitted if f.buckets] if parent else []
    if parent and earlier:
        reader = counts.sparkSession.read.schema(spark_schema(SCHEMA).add("feature", "string"))
        known = reader.option("basePath", (parent.root / FOLDER).for_spark).parquet(
            *(x.for_spark_reader for x in earlier)
        )
        entries = _continued(counts, known, limits, encoder.run)
    else:
        entries = _newcomers(counts.withColumn("kept", F.lit(0)), limits, encoder.run)
    if private := [f.stored for f in fitted if encoder.is_private(f)]:
        entries = entries.withColumn("value", F.when(~F.col("feature").isin(private), F.col("value")))
    in_order = entries.repartition("feature").sortWithinPartitions("feature", "key")
    written = map_batches(in_order, partial(_write, root), ["feature", *SCHEMA.names], _SIZES)
    sizes |= dict(map(tuple, written.collect()))
    forgotten = [f.stored for f in fitted if f.buckets and f.stored not in sizes]
    return sizes | {stored: write_vocabulary(folder_of(root, stored), []) for stored in forgotten}


def _given(owner: OneHot, encoder: Encoder) -> pa.RecordBatch:
    values = owner.token(encoder.values_of(owner, pa.array(owner.vocabulary))).drop_null().unique()
    ids, runs = np.arange(len(values)) + FIRST_KNOWN_ID, np.zeros(len(values), int)
    return pa.record_batch([hashes(values), ids, values, runs, runs], SCHEMA.names).sort_by("key")


def _limits(spark: SparkSession, owners: Sequence[OneHot], run: int) -> DataFrame:
    rows = ", ".join(
        f"('{f.stored}', {f.min_count}, {f.max_size or MAX_TABLE_ROWS}, {f.forget_after or run + 1}, {f.buckets})"
        for f in owners
    )
    return F.broadcast(spark.sql(f"SELECT * FROM VALUES {rows} AS t(feature, min_count, room, patience, size)"))


def _newcomers(counts: DataFrame, limits: DataFrame, run: int) -> DataFrame:
    """Returns the most frequent values that fit beside the `kept` known values, with ids that come after those."""
    return (
        counts.join(limits, "feature")
        .where("count >= min_count")
        .selectExpr("*", "row_number() OVER (PARTITION BY feature ORDER BY count DESC, value) AS turn")
        .where("kept + turn <= room")
        .selectExpr("*", f"kept + turn + {FIRST_KNOWN_ID - 1} AS id", f"{run} AS first_run", f"{run} AS last_run")
    )


def _continued(counts: DataFrame, known: DataFrame, limits: DataFrame, run: int) -> DataFrame:
    """Returns the entries of the continued vocabularies, in which known values keep their ids.

    New values take the ids of forgotten values first, so that a table need not grow.
    """
    kept = (
        known.join(counts.drop("value"), ["feature", "key"], "left")
        .join(limits, "feature")
        .withColumn("last_run", F.expr(f"if(count IS NULL, last_run, {run})"))
        .where(f"{run} - last_run < patience")
    )
    taken = kept.groupBy("feature").agg(F.expr("count(*) AS kept"))
    unknown = counts.join(known, ["feature", "key"], "left_anti").join(taken, "feature", "left").fillna({"kept": 0})
    free = (
        limits.where("size > 0")
        .selectExpr("feature", "size", f"explode(sequence(0, size - 1, {_IDS_AT_ONCE})) AS start")
        .selectExpr("feature", f"explode(sequence(start, least(start + {_IDS_AT_ONCE}, size) - 1)) AS place")
        .selectExpr("feature", f"place + {FIRST_KNOWN_ID} AS id")
        .join(kept, ["feature", "id"], "left_anti")
        .selectExpr("feature", "id AS free_id", "row_number() OVER (PARTITION BY feature ORDER BY id) AS turn")
    )
    new = _newcomers(unknown, limits, run).join(free, ["feature", "turn"], "left")
    columns = ["feature", *SCHEMA.names]
    return kept.select(columns).union(new.withColumn("id", F.coalesce("free_id", "id")).select(columns))


def _write(root: Location, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    def runs() -> Iterator[pa.RecordBatch]:
        for batch in batches:
            ends = pc.run_end_encode(batch["feature"]).run_ends.to_pylist()
            yield from (batch.slice(start, end - start) for start, end in zip([0, *ends], ends, strict=False))

    for feature, entries in groupby(runs(), lambda batch: batch["feature"][0].as_py()):
        yield pa.record_batch([[feature], [write_vocabulary(folder_of(root, feature), entries)]], _SIZES)
