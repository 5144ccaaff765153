"""Which version of a source is being read, so that a restated one counts as a change."""

import re
from collections.abc import Iterable
from itertools import dropwhile
from typing import Any
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from sparkwide.errors import JobError
from sparkwide.storage.location import File, Location
from sparkwide.storage.manifests import fingerprint

Version = dict[str, Any] | None
"""None where it cannot be told, as for a database or a DataFrame. Such a source always counts as changed."""

_LISTED_FILES = 1000
_SPARKS_OWN = re.compile(  # exact names, since Delta and Hudi extend these classes
    r"org\.apache\.spark\.sql\.([a-z]+\.)+"
    r"((Parquet|Orc|CSV|Json|Text|Avro)FileFormat|(InMemory|Catalog|MetadataLog)FileIndex)"
)


def of_files(files: Iterable[File]) -> Version:
    listing = [{"path": str(f.location), "size": f.size, "modified_ns": f.modified_ns} for f in files]
    return {"count": len(listing), "digest": fingerprint(listing), "files": listing[:_LISTED_FILES]}


def of_query(frame: DataFrame) -> Version:
    """Spark lists a query's files once, and reads those."""
    plan = frame._jdf.queryExecution().optimizedPlan()
    plans = [plan, *_items(plan.subqueriesAll())]
    relations = [_plain_files(leaf) for part in plans for leaf in _items(part.collectLeaves())]
    if any(relation is None for relation in relations):
        return None
    wanted = {Location.of(unquote(uri)) for relation in relations for uri in relation.inputFiles()}
    try:
        listed = [file for folder in {place.parent for place in wanted} for file in folder.files()]
    except (JobError, OSError):  # a store that Spark reaches and pyarrow does not
        return None
    files = {file for file in listed if file.location in wanted}
    version = of_files(sorted(files, key=lambda file: file.location.uri)) or {}
    return version | {"plan": fingerprint(re.sub(r"#\d+", "", plan.toString()))} if files else None


def _plain_files(leaf: Any) -> Any:
    """A leaf's relation, if its files alone decide its rows. Delta can delete a row and change no data file."""
    if leaf.nodeName() != "LogicalRelation":
        return None
    relation = leaf.relation()
    if relation.getClass().getSimpleName() != "HadoopFsRelation":
        return None
    readers = (relation.fileFormat(), relation.location())
    return relation if all(_SPARKS_OWN.fullmatch(reader.getClass().getName()) for reader in readers) else None


def _items(sequence: Any) -> list[Any]:
    return [sequence.apply(index) for index in range(sequence.size())]


def describe(spark: SparkSession, table: str, partition: str = "") -> dict[str, str]:
    """The details of a table, or of the partition that a PARTITION clause names."""
    rows = spark.sql(f"DESCRIBE TABLE EXTENDED {table} {partition}").collect()
    details = list(dropwhile(lambda row: not row[0].startswith("# Detailed"), rows))  # a column may be named Location
    return {row[0]: row[1] for row in reversed(details)}  # the partition's Location comes before the table's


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
