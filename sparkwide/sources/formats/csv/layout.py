"""Works out a CSV file's column names, and everything else that is needed to read it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import count, takewhile

from sparkwide.config.source import Source
from sparkwide.errors import DataError
from sparkwide.sources.formats.csv.dialect import Dialect, Record
from sparkwide.sources.formats.csv.sniffing import usual_width
from sparkwide.sources.formats.csv.table import Table, spells
from sparkwide.storage.location import File

MAX_COLUMNS = 20_000


@dataclass(frozen=True)
class Layout:
    """Everything that is needed to read a CSV file. Files that share a layout are read by one reader."""

    dialect: Dialect
    names: tuple[str, ...]
    width: int
    """The number of fields in a row, which is one for each name, plus an empty one if rows end in a delimiter."""
    header: bool = False
    skip_rows: int = 0
    lines_above_rows: int = 0
    has_line_feeds: bool = True
    index_columns: tuple[str, ...] = ()
    """The columns that hold a pandas index, which pandas writes first and without a name."""
    captions: tuple[tuple[str, ...], ...] = ()
    """The fields of the header and of any line of units. A later row that repeats them is not data."""

    @classmethod
    def of(cls, table: Table, file: File, source: Source, optional: Collection[str]) -> "Layout":
        header, body = table.header, table.body
        width = len(header.fields) if header else usual_width(body)
        if width > MAX_COLUMNS:
            raise DataError(f"{file.location} has {width:,} columns. The limit is {MAX_COLUMNS:,}; try LibSVM.")
        if header and (not source.columns or (spells(header, source.columns) and not _renames(header, source))):
            names = _distinct(header.fields)
        elif source.columns:
            names = _given_names(file, source, optional, width, body)
        else:
            names = _distinct([""] * width)
        return cls(
            dialect=table.dialect,
            names=names,
            width=len(names) + _ends_in_delimiter(body, len(names)),
            header=header is not None,
            skip_rows=table.skip_rows,
            lines_above_rows=table.lines_above_rows,
            has_line_feeds=table.has_line_feeds,
            index_columns=() if source.columns or not header else _index_columns(header, names),
            captions=tuple(tuple(record.fields) for record in table.captions),
        )


def _index_columns(header: Record, names: Sequence[str]) -> tuple[str, ...]:
    """Returns the leading columns that have no name, or one like `Unnamed: 0`, which pandas gives a re-read index."""
    leading = takewhile(lambda field: re.fullmatch(r"(Unnamed: [0-9.]+)?", field.strip()), header.fields)
    return tuple(name for name, _ in zip(names, leading, strict=False))


def _renames(header: Record, source: Source) -> bool:
    """Returns whether `input.columns` renames the header's columns one for one, rather than only reordering them."""
    own = [field.strip().lower() for field in header.fields]
    return len(own) == len(source.columns) and set(own) != {name.lower() for name in source.columns}


def _given_names(
    file: File, source: Source, optional: Collection[str], width: int, body: Sequence[Record]
) -> tuple[str, ...]:
    absent = {name.lower() for name in optional}
    choices = (source.columns, [name for name in source.columns if name.lower() not in absent])
    for names in choices:
        if width == len(names) or _ends_in_delimiter(body, len(names)):
            return _distinct(names)
    if any(len(record.fields) == len(source.columns) for record in body):
        return _distinct(source.columns)
    raise DataError(
        f"{file.location} has {width} fields a row, but input.columns names {len(source.columns)}. "
        "Check input.columns and input.delimiter."
    )


def _ends_in_delimiter(body: Sequence[Record], width: int) -> bool:
    return bool(body) and all(record.fields[width:] == [""] for record in body)


def _distinct(header: Sequence[str]) -> tuple[str, ...]:
    """Returns names that Spark can tell apart. An empty one becomes c<position>, and a repeat gets _2, _3 and so on."""
    wanted = [field.strip() or f"c{position}" for position, field in enumerate(header, 1)]
    reserved = {name.lower() for name in wanted}
    names: dict[str, str] = {}
    for name in wanted:
        if name.lower() in names:
            name = next(new for n in count(2) if (new := f"{name}_{n}").lower() not in reserved)
            reserved.add(name.lower())
        names[name.lower()] = name
    return tuple(names.values())
