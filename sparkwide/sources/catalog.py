"""Opens tables, either by their name in Spark's catalog or, for Delta and Iceberg, by their folder."""

from itertools import dropwhile

from pyspark.sql import DataFrame, SparkSession

from sparkwide.config import Source
from sparkwide.sources.versions import Version
from sparkwide.spark import sql
from sparkwide.storage.fingerprints import fingerprint
from sparkwide.storage.location import Location


def open_table(spark: SparkSession, source: Source) -> tuple[DataFrame, Version]:
    """Returns a table's rows and its version.

    A Delta or Iceberg table is pinned to one version, so that every pass over it sees the same rows.
    """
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
        if source.version is not None:  # Other formats, such as Paimon, have versions too.
            return _as_of(spark, name, source.version), {"snapshot": source.version}
        return spark.table(name), None


def _as_of(spark: SparkSession, name: str, version: int) -> DataFrame:
    """Returns the table's rows at a version. Spark refuses this for a table that has no versions."""
    return spark.sql(f"SELECT * FROM {name} VERSION AS OF {version}")


def _delta(spark: SparkSession, name: str, version: int | None) -> tuple[DataFrame, Version]:
    """Returns a Delta table's rows at the given version, or else the newest, along with that version.

    The result includes the table's id, because a table that is dropped and recreated counts its versions from 0 again.
    """
    identity = spark.sql(f"DESCRIBE DETAIL {name}").collect()[0]["id"]
    version = spark.sql(f"DESCRIBE HISTORY {name} LIMIT 1").collect()[0][0] if version is None else version
    return _as_of(spark, name, version), {"snapshot": version, "table": identity}


def _iceberg(spark: SparkSession, name: str, source: Source) -> tuple[DataFrame, Version]:
    """Returns an Iceberg table's rows at the requested snapshot, or else the newest, along with that version.

    A snapshot keeps the columns that it was written with, and a schema change makes no new snapshot. So if the schema
    has changed since the newest snapshot, the current table is read and its schema becomes part of the version.
    """

    def read(part: str = "") -> DataFrame:
        if source.table:
            return spark.table(f"{name}.{part}" if part else name)
        return spark.read.format("iceberg").load(f"{name}#{part}" if part else name)

    # Some versions would silently ignore a reader option that names the snapshot.
    def as_of(snapshot: int) -> DataFrame:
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
    """Returns the details of a table, or of the partition that a PARTITION clause names. `table` must be quoted."""
    rows = spark.sql(f"DESCRIBE TABLE EXTENDED {table} {partition}").collect()
    # The list of columns is skipped, since a column may be named Location.
    details = list(dropwhile(lambda row: not row[0].startswith("# Detailed"), rows))
    # The first entry wins, since the partition's Location comes before the table's.
    return {row[0]: row[1] for row in reversed(details)}
