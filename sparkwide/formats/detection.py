"""Says which files a source has, and in what format."""

import re
from collections.abc import Sequence

from sparkwide.artifacts.location import File
from sparkwide.config.source import Format, Source
from sparkwide.errors import DataError
from sparkwide.formats import content
from sparkwide.formats.listing import files_at

_EXTENSIONS: dict[str, Format] = {
    "csv": "csv",
    "tsv": "csv",
    "parquet": "parquet",
    "orc": "orc",
    "json": "json",
    "jsonl": "json",
    "ndjson": "json",
    "libsvm": "libsvm",
    "libfm": "libsvm",
    "svm": "libsvm",
    "tfrecord": "tfrecord",
    "tfrecords": "tfrecord",
}
_TEXT_EXTENSIONS = ("txt", "data")  # any of the text formats goes by these


def list_files(source: Source) -> tuple[File, ...]:
    """Each file once, in the order of the paths and then of their names."""
    return tuple(dict.fromkeys(file for path in source.path for file in files_at(path)))


def format_of(source: Source, files: Sequence[File]) -> Format:
    if source.format:
        return source.format
    named = {kind: file for file in reversed(files) if (kind := _EXTENSIONS.get(_extension(file)))}
    if len(named) > 1:
        examples = " and ".join(str(file.location) for file in named.values())
        raise DataError(f"{examples} differ in format. Narrow the path with a glob, or set input.format.")
    return next(iter(named), None) or _by_content(next((file for file in files if file.size), files[0]))


def _extension(file: File) -> str:
    return file.location.name.lower().removesuffix(".gz").rpartition(".")[2]


def _by_content(file: File) -> Format:
    return "csv"
