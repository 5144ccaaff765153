"""Reads partition columns from folders named `key=value`."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import date
from urllib.parse import unquote

import pyarrow as pa

from sparkwide.config.source import Source
from sparkwide.sources.formats.listing import common_folder
from sparkwide.storage.location import File, Location

_NULL = "__HIVE_DEFAULT_PARTITION__"
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class Partitions:
    """The partition values of each of a source's files, and the root folder of its tree of partitions."""

    def __init__(self, source: Source, files: Sequence[File]) -> None:
        below = common_folder(source)
        folders = {folder: _partition(folder, below) for folder in dict.fromkeys(f.location.parent for f in files)}
        self.roots = {file: folders[file.location.parent][0] for file in files}
        self.values = {file: folders[file.location.parent][1] for file in files}
        texts = defaultdict(set)
        for _, values in folders.values():
            for key, value in values.items():
                texts[key].add(value)
        self._types = {key: _type_of([text for text in texts[key] if text is not None]) for key in texts}

    def types(self, beside: Collection[str] = ()) -> dict[str, pa.DataType]:
        """Returns the type of each partition column that is not among the file's columns, which are given in `beside`.

        The types are inferred here because Spark's inference would turn 007 into 7.
        """
        taken = {column.lower() for column in beside}
        return {key: kind for key, kind in self._types.items() if key.lower() not in taken}


def _partition(folder: Location, below: Location) -> tuple[Location, dict[str, str | None]]:
    """Returns the folder above the deepest run of `key=value` folders, and the values in that run.

    Plain folders beneath the run are skipped, since Hive adds some there.
    """
    pairs = []
    while folder.uri.startswith(f"{below}/"):
        if pair := re.fullmatch(r"([^=]+)=(.*)", folder.name):
            pairs.append((unquote(pair[1]), None if pair[2] in ("", _NULL) else unquote(pair[2])))
        elif pairs:
            break
        folder = folder.parent
    return folder, dict(reversed(pairs))


def _type_of(texts: Collection[str]) -> pa.DataType:
    if all(map(_WHOLE_NUMBER.fullmatch, texts)):
        return pa.int64()
    return pa.date32() if all(map(_is_date, texts)) else pa.string()


def _is_date(text: str) -> bool:
    try:
        return date.fromisoformat(text).isoformat() == text
    except ValueError:
        return False
