"""Fits all onehot vocabularies in one Spark job, from nothing or from an earlier model's."""

from collections.abc import Callable, Sequence
from functools import reduce

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkwide.config.features import MAX_TABLE_ROWS
from sparkwide.dataset import values
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import FIRST_KNOWN_ID, FeatureSpec
from sparkwide.encodings.vocabulary import FOLDER, vocabulary_folder
from sparkwide.spark import sql
from sparkwide.storage.location import Location
from sparkwide.values.text import value_text

_SCHEMA = "key BIGINT, id INT, value STRING, first_run INT, last_run INT, feature STRING"
_BY_COUNT = "row_number() OVER (PARTITION BY feature ORDER BY count DESC, value)"


def read_vocabularies(spark: SparkSession, root: Location, owners: Sequence[FeatureSpec]) -> DataFrame:
    folders = [vocabulary_folder(root, owner).for_spark_reader for owner in owners if owner.buckets]
    if not folders:
        return spark.createDataFrame([], _SCHEMA)
    return spark.read.schema(_SCHEMA).option("basePath", (root / FOLDER).for_spark).parquet(*folders)


def fit_vocabularies(train: DataFrame, encoder: Encoder, root: Location, earlier: Location | None) -> dict[str, int]:
    """Writes them under `root`, and returns their sizes. Features that share one all contribute to it."""
    spark, run = train.sparkSession, encoder.run
    fitted = [owner for owner in encoder.vocabularies if not owner.settings.vocabulary]
    parts = [_given(spark, owner) for owner in encoder.vocabularies if owner.settings.vocabulary]
    if fitted:
        counts = _counts(train, encoder, fitted)
        parts.append(_continued(counts, fitted, run, earlier) if earlier else _newcomers(counts, fitted, run, "0", "0"))
    entries = reduce(
        DataFrame.unionByName,
        [part.select("feature", "value", "id", "first_run", "last_run") for part in parts],
    )
    (
        entries.selectExpr(
            f"{values.key('value')} AS key",
            "CAST(id AS INT) AS id",
            "value",
            "first_run",
            "last_run",
            "feature",
        )
        .repartition("feature")
        .sortWithinPartitions("feature", "key")
        .write.partitionBy("feature")
        .parquet((root / FOLDER).for_spark, compression="snappy")
    )
    written = spark.read.schema(_SCHEMA).parquet((root / FOLDER).for_spark_reader)
    last_ids = dict(map(tuple, written.groupBy("feature").agg(F.max("id")).collect()))
    return {f.name: max(f.buckets, last_ids.get(f.stored, 0) - FIRST_KNOWN_ID + 1) for f in encoder.vocabularies}


def _given(spark: SparkSession, owner: FeatureSpec) -> DataFrame:
    texts = dict.fromkeys(value_text(value) or "" for value in owner.settings.vocabulary)
    listed = spark.sql(f"SELECT posexplode(array({sql.literals(texts)})) AS (place, value)")
    return listed.selectExpr(
        f"'{owner.stored}' AS feature",
        "value",
        f"place + {FIRST_KNOWN_ID} AS id",
        "0 AS first_run",
        "0 AS last_run",
    )


def _counts(train: DataFrame, encoder: Encoder, owners: Sequence[FeatureSpec]) -> DataFrame:
    stored = {owner.name: owner.stored for owner in owners}
    members = [f for f in encoder.features if f.owner in stored]
    parts = [
        train.selectExpr(f"'{stored[f.owner]}' AS feature", f"explode({f.stored}) AS value")
        for f in members
        if f.is_bag
    ]
    if singles := [f"'{stored[f.owner]}', {f.stored}" for f in members if not f.is_bag]:
        parts.append(train.selectExpr(f"stack({len(singles)}, {', '.join(singles)}) AS (feature, value)"))
    return reduce(DataFrame.union, parts).where("value IS NOT NULL").groupBy("feature", "value").count()


def _newcomers(counts: DataFrame, owners: Sequence[FeatureSpec], run: int, kept: str, after: str) -> DataFrame:
    """The frequent values for which there is room beside `kept` others, numbered from `after` ids on."""
    frequent = counts.where(f"count >= {_setting(owners, lambda owner: owner.settings.min_count)}")
    room = _setting(owners, lambda owner: owner.settings.max_size or MAX_TABLE_ROWS)
    return (
        frequent.selectExpr("*", f"{_BY_COUNT} AS turn")
        .where(f"turn + {kept} <= {room}")
        .selectExpr("*", f"{after} + turn + {FIRST_KNOWN_ID - 1} AS id", f"{run} AS first_run", f"{run} AS last_run")
    )


def _continued(counts: DataFrame, owners: Sequence[FeatureSpec], run: int, earlier: Location) -> DataFrame:
    """Known values keep their ids. New ones take the ids of forgotten values first, so a table need not grow."""
    spark = counts.sparkSession
    known = read_vocabularies(spark, earlier, owners)
    patience = _setting(owners, lambda owner: owner.settings.forget_after or run + 1)
    kept = (
        known.join(counts, ["feature", "value"], "left")
        .withColumn("last_run", F.expr(f"if(count IS NULL, last_run, {run})"))
        .where(f"{run} - last_run < {patience}")
    )
    size = _setting(owners, lambda owner: owner.buckets)
    unknown = counts.join(known, ["feature", "value"], "left_anti")
    unknown = unknown.join(kept.groupBy("feature").agg(F.expr("count(*) AS kept")), "feature", "left").fillna(
        {"kept": 0}
    )
    new = _newcomers(unknown, owners, run, "kept", "kept")  # ids beyond the free ones follow on from the old size
    if any(owner.buckets for owner in owners):
        every_id = spark.range(max(owner.buckets for owner in owners)).selectExpr(
            f"id + {FIRST_KNOWN_ID} AS id",
            f"explode(array({sql.literals(owner.stored for owner in owners)})) AS feature",
        )
        free = every_id.where(f"id - {FIRST_KNOWN_ID} < {size}").join(kept, ["feature", "id"], "left_anti")
        free = free.selectExpr(
            "feature", "id AS free_id", "row_number() OVER (PARTITION BY feature ORDER BY id) AS turn"
        )
        new = new.join(free, ["feature", "turn"], "left").withColumn("id", F.coalesce("free_id", "id"))
    return kept.unionByName(new, allowMissingColumns=True)


def _setting(owners: Sequence[FeatureSpec], of: Callable[[FeatureSpec], int]) -> str:
    return f"CASE feature {' '.join(f'WHEN {sql.literal(owner.stored)} THEN {of(owner)}' for owner in owners)} END"
