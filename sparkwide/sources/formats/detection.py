"""Says which files a source has, and in what format."""

import re
from collections.abc import Sequence
from typing import get_args

from sparkwide.config.source import Format, Source
from sparkwide.errors import DataError
from sparkwide.sources.formats import content, csv, hugectr, libsvm, paddle, tfrecord
from sparkwide.sources.formats.listing import files_at
from sparkwide.storage.location import File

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
_HEAD = 64 << 10
_TEXT_EXTENSIONS = ("txt", "data")  # any of the text formats goes by these


def list_files(source: Source) -> tuple[File, ...]:
    """Each file once, in the order of the paths and then of their names."""
    files = []
    for path in source.path:
        lists = hugectr.file_lists(source, path)
        files += [file for found in lists for file in hugectr.listed_files(found)] if lists else files_at(path)
    return tuple(dict.fromkeys(files))


def format_of(source: Source, files: Sequence[File]) -> Format:
    if source.format:
        return source.format
    if any(hugectr.file_lists(source, path) for path in source.path):
        return "hugectr"
    named = {kind: file for file in reversed(files) if (kind := _EXTENSIONS.get(_extension(file)))}
    if len(named) > 1:
        examples = " and ".join(str(file.location) for file in named.values())
        raise DataError(f"{examples} differ in format. Narrow the path with a glob, or set input.format.")
    return next(iter(named), None) or _by_content(source, next((file for file in files if file.size), files[0]))


def _extension(file: File) -> str:
    return file.location.name.lower().removesuffix(".gz").rpartition(".")[2]


def _by_content(source: Source, file: File) -> Format:
    with content.opened(file.location) as stream:
        start = stream.read(_HEAD)
    if start.startswith(b"PAR1\x15"):
        return "parquet"
    if re.match(rb"ORC[^ -~]", start):
        return "orc"
    if tfrecord.resembles(file.location):
        return "tfrecord"
    text = start.decode("utf-8-sig", errors="replace")
    if re.match(r'\s*(\[\s*)?\{\s*"', text):
        return "json"
    lines = [line for line in text.splitlines() if line.strip()][:100]
    if paddle.resembles(lines):
        return "paddle"
    if libsvm.resembles(lines):
        return "libsvm"
    if not start or _extension(file) in _TEXT_EXTENSIONS or csv.resembles(source, file):
        return "csv"
    known = ", ".join(get_args(Format))
    raise DataError(f"The format of {file.location} is not clear. Set input.format to one of {known}.")
