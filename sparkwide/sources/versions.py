"""Which version of a source is being read, so that a restated one counts as a change."""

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
"""None where it cannot be told, as for a database or a DataFrame. Such a source always counts as changed."""

_LISTED_FILES = 1000
_SPARKS_OWN = re.compile(  # exact names, since Delta and Hudi extend these classes
    r"org\.apache\.spark\.sql\.([a-z]+\.)+"
    r"((Parquet|Orc|CSV|Json|Text|Avro)FileFormat|(InMemory|Catalog|MetadataLog)FileIndex)"
)


def of_files(files: Iterable[File]) -> Version:
    listing = [{"path": str(f.location), "size": f.size, "modified_ns": f.modified_ns} for f in files]
    return {"count": len(listing), "digest": fingerprint(listing), "files": listing[:_LISTED_FILES]}


def of_query(frame: DataFrame, selected: DataFrame | None = None) -> Version:
    """Spark lists a query's files once, and reads those. Only the partitions that `selected` needs of it count."""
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
    except (JobError, OSError):  # a store that Spark reaches and pyarrow does not
        return None
    files = {file for file in listed if file.location in wanted}
    version = of_files(sorted(files, key=lambda file: file.location.uri)) or {}
    return version | {"plan": fingerprint(re.sub(r"#\d+", "", query.toString()))} if files else None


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
