"""Identifies the version of a source that is being read, so that rewritten data counts as a change."""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from pyspark.sql import DataFrame

from sparkwide.errors import JobError
from sparkwide.spark import session
from sparkwide.storage.fingerprints import fingerprint
from sparkwide.storage.location import File, Location

Version = dict[str, Any] | None
"""A description of a source's state, or None if that is unknown, as for a database or a DataFrame.

A source whose version is None always counts as changed.
"""

_LISTED_FILES = 1000
_SPARKS_OWN = re.compile(  # The names must match exactly, since Delta and Hudi extend these classes.
    r"org\.apache\.spark\.sql\.([a-z]+\.)+"
    r"((Parquet|Orc|CSV|Json|Text|Avro)FileFormat|(InMemory|Catalog|MetadataLog)FileIndex)"
)


def of_files(files: Iterable[File]) -> Version:
    listing = [{"path": str(f.location), "size": f.size, "modified_ns": f.modified_ns} for f in files]
    return {"count": len(listing), "digest": fingerprint(listing), "files": listing[:_LISTED_FILES]}


def of_query(frame: DataFrame, selected: DataFrame | None = None) -> Version:
    """Returns a query's version, made from its plan and its files, or None if those do not determine its rows.

    Spark lists a query's files once, and reads those. If `selected` is given, which is the query with a filter, only
    the partitions that it needs count.
    """
    if session.is_remote(frame.sparkSession):
        return None
    query, plan = (rows._jdf.queryExecution().optimizedPlan() for rows in (frame, selected or frame))
    plans = [plan, *_items(plan.subqueriesAll())]
    relations = [_plain_files(leaf) for part in plans for leaf in _items(part.collectLeaves())]
    if any(relation is None for relation in relations):
        return None
    wanted = {Location.of(unquote(uri)) for relation in relations for uri in relation.inputFiles()}
    try:
        listed = [file for folder in {place.parent for place in wanted} for file in folder.files()]
    except (JobError, OSError):  # Spark may reach a store that pyarrow cannot.
        return None
    files = {file for file in listed if file.location in wanted}
    version = of_files(sorted(files, key=lambda file: file.location.uri)) or {}
    return version | {"plan": fingerprint(re.sub(r"#\d+", "", query.toString()))} if files else None


def _plain_files(leaf: Any) -> Any:
    """Returns the relation at a leaf of a query plan if its files alone determine its rows, and otherwise None.

    Delta, for example, can delete a row without changing any data file.
    """
    if leaf.nodeName() != "LogicalRelation":
        return None
    relation = leaf.relation()
    if relation.getClass().getSimpleName() != "HadoopFsRelation":
        return None
    readers = (relation.fileFormat(), relation.location())
    return relation if all(_SPARKS_OWN.fullmatch(reader.getClass().getName()) for reader in readers) else None


def _items(sequence: Any) -> list[Any]:
    return [sequence.apply(index) for index in range(sequence.size())]
