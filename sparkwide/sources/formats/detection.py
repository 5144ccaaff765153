"""Lists a source's files and detects their format."""

import re
from collections.abc import Sequence
from typing import get_args

from sparkwide.config.source import Format, Source
from sparkwide.errors import DataError
from sparkwide.sources.formats import charsets, content, csv, hugectr, libsvm, packing, paddle, tfrecord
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
_TEXT_EXTENSIONS = ("txt", "data")  # Any of the text formats may have these extensions.
_OTHER_TRAINERS = {  # Lines in these formats would be mistaken for CSV.
    # A line starts with a label, and maybe a weight and a tag.
    "Vowpal Wabbit": r"([-+.:,0-9]+ ([^\s|]+ ){0,3}[^\s|]*)?"
    r"\|([^\s|]+ +[^\s|].*| [^|]*([^\s|] [^\s|]+|[^\W\d]:[-.0-9]+) *)",  # `|namespace feature`, or `| name:value`
    "LIBFFM": r"[-+.0-9]+(\s+[0-9]+:[0-9]+:[-+.0-9e]+){2,}\s*",
}


def list_files(source: Source) -> tuple[File, ...]:
    """Returns each of the source's files once, in the order of its paths and then by name."""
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
    name = file.location.name.lower()
    return name.removesuffix(packing.suffix_of(name)).rpartition(".")[2]


def _by_content(source: Source, file: File) -> Format:
    with content.opened(file.location, "") as stream:
        start = stream.read(8)
    if start.startswith(b"PAR1\x15"):
        return "parquet"
    if re.match(rb"ORC[^ -~]", start):
        return "orc"
    if tfrecord.resembles(file.location):
        return "tfrecord"
    encoding = charsets.of_file(file.location, source.encoding)
    text = content.head(file.location, _HEAD).decode(encoding, errors="replace").removeprefix("\ufeff")
    if re.match(r'\s*(\[\s*)?\{\s*"', text):
        return "json"
    lines = [line for line in text.splitlines() if line.strip()][:100]
    if paddle.resembles(lines):
        return "paddle"
    if libsvm.resembles(lines):
        return "libsvm"
    for name, pattern in _OTHER_TRAINERS.items():
        if sum(bool(re.fullmatch(pattern, line)) for line in lines) > 0.9 * len(lines):
            raise DataError(
                f"{file.location} is in {name}'s format, which is not read. Write it as LibSVM, CSV or Parquet. "
                'If it is delimited text after all, set input.format = "csv".'
            )
    lenient = source.model_copy(update={"encoding": encoding})  # The reader reports undecodable bytes later.
    if not text or _extension(file) in _TEXT_EXTENSIONS or csv.resembles(lenient, file):
        return "csv"
    known = ", ".join(get_args(Format))
    raise DataError(f"The format of {file.location} is not clear. Set input.format to one of {known}.")
