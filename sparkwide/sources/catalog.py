"""Tables: those of Spark's catalog, and Delta and Iceberg tables by their folders."""

from itertools import dropwhile

from pyspark.sql import DataFrame, SparkSession

from sparkwide.config import Source
from sparkwide.sources.versions import Version
from sparkwide.spark import sql
from sparkwide.storage.fingerprints import fingerprint
from sparkwide.storage.location import Location


def open_table(spark: SparkSession, source: Source) -> tuple[DataFrame, Version]:
    """A Delta or Iceberg table is held at one version, so that every pass over it sees the same rows."""
    key = "input.table" if source.table else "input.path"
    with sql.blaming(key if source.version is None else f"{key} at input.version {source.version}"):
        if source.table:
            name = sql.table_name(source.table)
            spark.catalog.refreshTable(name)
            provider = describe(spark, name).get("Provider", "").lower()
        else:
            name, provider = Location.of(source.path[0]).for_spark, str(source.format)
        if provider == "delta":
            return _delta(spark, name if source.table else f"delta.{sql.name(name)}", source.version)
        if provider == "iceberg":
            return _iceberg(spark, name, source)
        if source.version is not None:  # other formats, such as Paimon, have versions too
            return _as_of(spark, name, source.version), {"snapshot": source.version}
        return spark.table(name), None


def _as_of(spark: SparkSession, name: str, version: int) -> DataFrame:
    """Spark refuses this for a table that has no versions."""
    return spark.sql(f"SELECT * FROM {name} VERSION AS OF {version}")


def _delta(spark: SparkSession, name: str, version: int | None) -> tuple[DataFrame, Version]:
    """A table that is dropped and made again counts its versions from 0 again, but has a new id."""
    identity = spark.sql(f"DESCRIBE DETAIL {name}").collect()[0]["id"]
    version = spark.sql(f"DESCRIBE HISTORY {name} LIMIT 1").collect()[0][0] if version is None else version
    return _as_of(spark, name, version), {"snapshot": version, "table": identity}


def _iceberg(spark: SparkSession, name: str, source: Source) -> tuple[DataFrame, Version]:
    """A snapshot has the columns of its own time, and a change of columns makes no new snapshot."""

    def read(part: str = "") -> DataFrame:
        if source.table:
            return spark.table(f"{name}.{part}" if part else name)
        return spark.read.format("iceberg").load(f"{name}#{part}" if part else name)

    def as_of(snapshot: int) -> DataFrame:  # a reader's option would be ignored, without a word, by some versions
        return _as_of(spark, name, snapshot) if source.table else read(f"snapshot_id_{snapshot}")

    if source.version is not None:
        return as_of(source.version), {"snapshot": source.version}
    current, newest = read(), read("refs").where("name = 'main'").first()
    if newest is None:
        return current, None
    held, version = as_of(newest["snapshot_id"]), {"snapshot": newest["snapshot_id"]}
    if held.schema == current.schema:
        return held, version
    return current, version | {"columns": fingerprint(current.schema.json())}


def describe(spark: SparkSession, table: str, partition: str = "") -> dict[str, str]:
    """The details of a table, or of the partition that a PARTITION clause names. `table` is quoted."""
    rows = spark.sql(f"DESCRIBE TABLE EXTENDED {table} {partition}").collect()
    details = list(dropwhile(lambda row: not row[0].startswith("# Detailed"), rows))  # a column may be named Location
    return {row[0]: row[1] for row in reversed(details)}  # the partition's Location comes before the table's
