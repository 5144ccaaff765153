"""Handles folders in which a log says which files count, such as Delta tables and the output of a stream.

Reading every file in such a folder would bring back deleted and unfinished rows.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from urllib.parse import unquote

from sparkwide.errors import DataError
from sparkwide.sources.formats import charsets, content
from sparkwide.storage.location import File, Location

_SINK_LOG = "_spark_metadata"
_BY_CATALOG = "Name it in input.table, with its catalog set up under [spark]."
_TABLES = {  # Each key is the name of the log's folder and a pattern for a file in it.
    ("_delta_log", r".+"): "a Delta table",
    (".hoodie", r".+"): "a Hudi table",
    ("metadata", r"(v[0-9]+|[0-9]{5,}-[0-9a-f-]+)(\.gz)?\.metadata\.json(\.gz)?"): "an Iceberg table",
    ("schema", r"schema-[0-9]+"): "a Paimon table",
}
_ACID = re.compile(r"(.*)/((delete_)?delta_[0-9]{7}_[0-9]{7}(_[0-9]+)?|base_[0-9]{7})(_v[0-9]+)?/")
_TRANSACTION = re.compile(r"-tid-([0-9]+)-")


def committed(files: Sequence[File], matches: Sequence[Location], listed: Sequence[File]) -> list[File]:
    """Returns the `files` that their writer has committed, and refuses a table that cannot be read as plain files.

    `listed` holds every file found at `matches`, including hidden ones.
    """
    for root, (log, kind) in _logs(matches, listed).items():
        inside = [file for file in files if file.location.uri.startswith(f"{root}/")]
        if log == _SINK_LOG:
            logged, names = _in_sink_log(root / log), {file.location.name for file in inside}
            if any(f"{root}/".startswith(f"{match}/") for match in matches) and (lost := logged - names):
                raise DataError(f"{root / log} lists {min(lost)}, which is gone. Restore it, or narrow the path.")
            unfinished = {file for file in inside if file.location.name not in logged}
            files = [file for file in files if file not in unfinished]
        elif any(file.location.name.endswith((".parquet", ".orc", ".avro")) for file in inside):
            format = {"_delta_log": "delta", "metadata": "iceberg"}.get(log)
            way = f'Give that folder as the path, with format = "{format}" and its jars under [spark].'
            raise _refusal(root, kind, way if format else _BY_CATALOG)
    for file in files:
        if acid := _ACID.match(file.location.uri):
            raise _refusal(Location(acid[1]), "a transactional Hive table", "Have Hive copy it into an external table.")
    folders = dict.fromkeys(file.location.parent for file in files if _TRANSACTION.search(file.location.name))
    withdrawn = {place for folder in folders for place in _withdrawn(folder)}
    return [file for file in files if file.location not in withdrawn]


def _refusal(root: Location, kind: str, way: str) -> DataError:
    return DataError(f"{root} is {kind}, whose files also hold deleted and replaced rows. {way}")


def _logs(matches: Sequence[Location], listed: Sequence[File]) -> dict[Location, tuple[str, str]]:
    """Returns the folder of each table below or above the matches, with the name of its log and the kind of table."""
    kinds = _TABLES | {(_SINK_LOG, r".+"): "a streaming sink"}
    above: set[Location] = set()
    for folder in {match.parent for match in matches}:
        while folder not in above and not folder.uri.endswith("/"):
            above.add(folder)
            folder = folder.parent

    def entries(log: Location) -> list[Location]:
        with suppress(OSError):  # A store may allow us to list only the source's folder.
            return log.children() if log.is_folder() else []
        return []

    # Partition folders are skipped. They are not tables, and a store would be slow to answer for thousands of them.
    logs = [folder / log for folder in above if "=" not in folder.name for log, _ in kinds]
    places = [*(file.location for file in listed), *(x for found in content.for_each(logs, entries) for x in found)]
    pattern = re.compile("|".join(f"(?P<log{n}>/{re.escape(log)}/{name})$" for n, (log, name) in enumerate(kinds)))
    named = {f"log{n}": (log, kind) for n, ((log, _), kind) in enumerate(kinds.items())}
    found = filter(None, (pattern.search(place.uri) for place in places))
    return {Location(match.string[: match.start()]): named[str(match.lastgroup)] for match in found}


def _in_sink_log(log: Location) -> set[str]:
    """Returns the names of the files that a stream has committed. Those names are unique.

    A compacted batch repeats the earlier ones, so reading starts at the last such batch.
    """
    batches = {int(name[1]): x for x in log.children() if (name := re.fullmatch(r"([0-9]+)(\.compact)?", x.name))}
    first = max((number for number, batch in batches.items() if batch.name.endswith(".compact")), default=0)
    names = set()
    for number in range(first, max(batches, default=-1) + 1):
        try:
            entries = [json.loads(line) for line in list(charsets.lines(batches[number]))[1:] if line]
            names |= {unquote(entry["path"]).rpartition("/")[2] for entry in entries}
        except (ValueError, LookupError, TypeError):
            raise DataError(f"Batch {number} of the stream's log {log} is damaged or gone. Restore it.") from None
    return names


def _withdrawn(folder: Location) -> Iterator[Location]:
    """Yields the files that Databricks has replaced, or has begun to write and not committed."""
    places = {place.name: place for place in folder.children()}
    for name, place in places.items():
        if name.startswith("_committed_") and isinstance(commit := place.read_json(), dict):
            yield from (folder / removed for removed in commit.get("removed", ()))
        elif (
            (id := _TRANSACTION.search(name)) and f"_started_{id[1]}" in places and f"_committed_{id[1]}" not in places
        ):
            yield place
