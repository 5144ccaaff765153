"""Tables: those of Spark's catalog, and Delta and Iceberg tables by their folders."""

from itertools import dropwhile

from pyspark.sql import DataFrame, SparkSession

from sparkwide.config import Source
from sparkwide.sources.versions import Version
from sparkwide.spark import sql
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import fingerprint


def open_table(spark: SparkSession, source: Source) -> tuple[DataFrame, Version]:
    """A Delta or Iceberg table is held at one version, so that every pass over it sees the same rows."""
    with sql.blaming("input.table" if source.table else "input.path"):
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
            return spark.sql(f"SELECT * FROM {name} VERSION AS OF {source.version}"), {"snapshot": source.version}
        return spark.table(name), None


def _delta(spark: SparkSession, name: str, version: int | None) -> tuple[DataFrame, Version]:
    """A table that is dropped and made again counts its versions from 0 again, but has a new id."""
    identity = spark.sql(f"DESCRIBE DETAIL {name}").collect()[0]["id"]
    version = spark.sql(f"DESCRIBE HISTORY {name} LIMIT 1").collect()[0][0] if version is None else version
    return spark.sql(f"SELECT * FROM {name} VERSION AS OF {version}"), {"snapshot": version, "table": identity}


def _iceberg(spark: SparkSession, name: str, source: Source) -> tuple[DataFrame, Version]:
    """A snapshot has the columns of its own time, and a change of columns makes no new snapshot."""

    def read(part: str = "", **options: int) -> DataFrame:
        reader = spark.read.options(**options)
        if source.table:
            return reader.table(f"{name}.{part}" if part else name)
        return reader.format("iceberg").load(f"{name}#{part}" if part else name)

    if source.version is not None:
        return read(versionAsOf=source.version), {"snapshot": source.version}
    current, newest = read(), read("refs").where("name = 'main'").first()
    if newest is None:
        return current, None
    held, version = read(versionAsOf=newest["snapshot_id"]), {"snapshot": newest["snapshot_id"]}
    if held.schema == current.schema:
        return held, version
    return current, version | {"columns": fingerprint(current.schema.json())}


def describe(spark: SparkSession, table: str, partition: str = "") -> dict[str, str]:
    """The details of a table, or of the partition that a PARTITION clause names. `table` is quoted."""
    rows = spark.sql(f"DESCRIBE TABLE EXTENDED {table} {partition}").collect()
    details = list(dropwhile(lambda row: not row[0].startswith("# Detailed"), rows))  # a column may be named Location
    return {row[0]: row[1] for row in reversed(details)}  # the partition's Location comes before the table's
