"""Reads and writes HugeCTR's data sets, which are Parquet files with a file list and a description of the columns."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from pydantic import BaseModel, NonNegativeInt, ValidationError
from pyspark.sql import DataFrame
from pyspark.sql.types import ArrayType

from sparkwide.config.source import Source
from sparkwide.errors import DataError
from sparkwide.sources.formats import charsets, content, parquet
from sparkwide.sources.formats.listing import files_at
from sparkwide.sources.formats.parquet import Footer
from sparkwide.sources.formats.rows import Rows
from sparkwide.sources.formats.scan import Scanner
from sparkwide.spark import sql
from sparkwide.storage.location import File, Location

FILE_LIST = "_file_list.txt"
METADATA = "_metadata.json"


class _FileStats(BaseModel):
    file_name: str
    num_rows: int


class _Column(BaseModel):
    col_name: str
    index: NonNegativeInt


class _Metadata(BaseModel):
    file_stats: list[_FileStats]
    labels: list[_Column] = []
    conts: list[_Column] = []
    cats: list[_Column] = []


def file_lists(source: Source, path: str) -> list[Location]:
    """Returns the HugeCTR file lists that one of a source's paths stands for, or [] if it names data files directly."""
    location = Location.of(path)
    if source.format not in (None, "hugectr"):
        return []
    if location.name in (FILE_LIST, METADATA):
        return [file.location.parent / FILE_LIST for file in files_at(path)]
    if source.format and location.name.endswith(".txt"):
        return [file.location for file in files_at(path)]
    return [location / FILE_LIST] if location.is_folder() and (location / FILE_LIST).exists() else []


def listed_files(file_list: Location) -> list[File]:
    count, *paths = [line.strip() for line in charsets.lines(file_list) if line.strip()] or [""]
    if count != str(len(paths)) or not paths:
        raise DataError(f"{file_list} must start with the count of the paths below, of which it has {len(paths)}.")
    return content.for_each(paths, lambda path: _find(path, file_list))


def read(scanner: Scanner) -> Rows:
    """Returns the rows, with column names from `_metadata.json`, after checking each file's row count against it."""
    lists = [found for path in scanner.source.path for found in file_lists(scanner.source, path)]
    folders = defaultdict(list)
    for footer in parquet.footers(scanner.files):
        folders[footer.file.location.parent].append(footer)

    named = []
    for folder, footers in folders.items():
        places = [folder / METADATA, *(file_list.parent / METADATA for file_list in lists)]
        if not (place := next((place for place in places if place.exists()), None)):
            raise DataError(f'{folder} has no {METADATA}. Restore it, or set input.format = "parquet".')
        metadata = _load(place)
        rows = {stats.file_name.rpartition("/")[2]: stats.num_rows for stats in metadata.file_stats}
        for footer in footers:
            if (declared := rows.get(footer.file.location.name)) != footer.rows:
                said = "does not list it" if declared is None else f"says {declared:,}"
                raise DataError(f"{footer.file.location} has {footer.rows:,} rows, but {place} {said}.")
            named.append(replace(footer, names=_names(footer, metadata, place)))
    return parquet.read(scanner, named, "hugectr")


def write_hugectr(
    frame: DataFrame,
    folder: Location,
    *,
    final: Location,
    labels: Sequence[str],
    conts: Sequence[str],
    cats: Sequence[str],
    slot_sizes: Sequence[int],
) -> None:
    """Writes a data set into `folder`. Its file list points into `final`, where the folder will be moved."""
    kinds = dict.fromkeys([*labels, *conts], "FLOAT") | dict.fromkeys(cats, "BIGINT")
    bags = {field.name for field in frame.schema if isinstance(field.dataType, ArrayType)}
    kinds |= {column: f"ARRAY<{kind}>" for column, kind in kinds.items() if column in bags}
    typed = sql.select(frame, {column: f"CAST({sql.name(column)} AS {kind})" for column, kind in kinds.items()})
    typed.write.mode("overwrite").parquet(folder.for_spark, compression="snappy")

    footers = parquet.footers(files_at(folder.uri))
    footers = [footer for footer in footers if footer.rows] or footers[:1]
    positions = {column: position for position, column in enumerate(kinds)}

    def described(columns: Sequence[str]) -> list[_Column]:
        return [_Column(col_name=column, index=positions[column]) for column in columns]

    stats = [_FileStats(file_name=footer.file.location.name, num_rows=footer.rows) for footer in footers]
    metadata = _Metadata(file_stats=stats, labels=described(labels), conts=described(conts), cats=described(cats))
    (folder / METADATA).write_json(metadata.model_dump() | {"slot_size_array": list(map(int, slot_sizes))})
    lines = [len(stats), *(final / file.file_name for file in stats)]
    (folder / FILE_LIST).write_bytes("".join(f"{line}\n" for line in lines).encode())


def _find(path: str, file_list: Location) -> File:
    """Finds a file that a file list names, trying several folders.

    A relative path starts wherever the trainer ran, and the data set may have moved since.
    """
    folder = file_list.parent
    if path.startswith(("/", "file:")) or "://" in path:
        places = [Location.of(path)]
    else:
        starts = [folder, folder.parent, folder.parent.parent, Location.of(".")]
        places = [start / path.removeprefix("./") for start in starts]
    for place in [*places, folder / path.rpartition("/")[2]]:
        with suppress(OSError, ValueError):  # A path that raises these errors names no file.
            if place.exists() and not place.is_folder():
                return (Location.of(place.uri) if place.is_local else place).files()[0]
    raise DataError(f"{file_list} lists {path!r}, which does not exist.")


def _load(place: Location) -> _Metadata:
    try:
        return _Metadata.model_validate(place.read_json())
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"])) or "its content"
        raise DataError(f"{place} is not HugeCTR's metadata: {where}: {fault['msg']}.") from None


def _names(footer: Footer, metadata: _Metadata, place: Location) -> tuple[str, ...]:
    """Returns the file's column names according to the metadata.

    HugeCTR identifies columns by position alone, so the file itself may call a column something else.
    """
    stored = footer.schema.names
    names = list(stored)
    for column in (*metadata.labels, *metadata.conts, *metadata.cats):
        if column.index >= len(stored):
            raise DataError(
                f"{place} has {column.col_name!r} at index {column.index}, "
                f"but {footer.file.location} has {len(stored)} columns."
            )
        if column.col_name not in stored:
            names[column.index] = column.col_name
    return tuple(names)
