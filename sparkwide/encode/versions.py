"""Which version of a source is being read, so that a restated one counts as a change."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from sparkwide.artifacts.location import File, Location
from sparkwide.artifacts.manifests import fingerprint
from sparkwide.errors import JobError

Version = dict[str, Any] | None
"""None where it cannot be told, as for a database or a DataFrame. Such a source always counts as changed."""

_LISTED_FILES = 1000
_READS_FILES = re.compile(r"HiveTableRelation|Relation .*\] (parquet|orc|csv|json|text|avro)$", re.IGNORECASE)


def of_files(files: Iterable[File]) -> Version:
    listing = [{"path": str(f.location), "size": f.size, "modified_ns": f.modified_ns} for f in files]
    return {"count": len(listing), "digest": fingerprint(listing), "files": listing[:_LISTED_FILES]}


def of_query(frame: DataFrame) -> Version:
    """Spark lists a query's files once, and reads those."""
    plan = frame._jdf.queryExecution().optimizedPlan()
    leaves = plan.collectLeaves()
    if not all(_READS_FILES.search(leaves.apply(i).toString().strip()) for i in range(leaves.size())):
        return None
    wanted = {Location.of(unquote(uri)) for uri in frame.inputFiles()}
    try:
        listed = [file for folder in {place.parent for place in wanted} for file in folder.files()]
    except (JobError, OSError):  # a store that Spark reaches and pyarrow does not
        return None
    files = {file for file in listed if file.location in wanted or file.location.parent in wanted}
    version = of_files(sorted(files, key=lambda file: file.location.uri)) or {}
    return version | {"plan": fingerprint(re.sub(r"#\d+", "", plan.toString()))} if files else None


def describe(spark: SparkSession, table: str) -> dict[str, str]:
    return {row[0]: row[1] for row in spark.sql(f"DESCRIBE TABLE EXTENDED {table}").collect()}


def provider_of(spark: SparkSession, table: str) -> str:
    return describe(spark, table).get("Provider", "").lower()


def newest_snapshot(spark: SparkSession, table: str) -> int | None:
    """Of a Delta or Iceberg table. `table` is quoted."""
    query = {
        "delta": f"DESCRIBE HISTORY {table} LIMIT 1",
        "iceberg": f"SELECT snapshot_id FROM {table}.history ORDER BY made_current_at DESC LIMIT 1",
    }.get(provider_of(spark, table))
    try:
        row = spark.sql(query).first() if query else None
    except AnalysisException:
        return None
    return row[0] if row else None
