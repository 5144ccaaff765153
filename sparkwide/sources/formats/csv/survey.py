"""All that the driver learns about a source's CSV files before Spark reads them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa

from sparkwide.config.source import Source
from sparkwide.errors import DataError
from sparkwide.sources.formats import content
from sparkwide.sources.formats.csv import decimals
from sparkwide.sources.formats.csv.layout import Layout
from sparkwide.sources.formats.csv.table import LONG_LOOK, find_table
from sparkwide.storage.location import File

_SHORT_LOOK = 32 << 10
_ALL_LOOKS = 32 << 20
_SAMPLE_ROWS = 1000
_SAMPLE_FILES = 200


class _Start(NamedTuple):
    layout: Layout
    rows: list[list[str]]


@dataclass(frozen=True)
class Survey:
    layouts: dict[Layout, list[File]]
    """Empty files are in none."""
    names: tuple[str, ...]
    notations: dict[str, decimals.Notation]
    sample: pa.Table
    dialect: dict[str, Any]


def survey(
    source: Source,
    files: Sequence[File],
    folder_values: Mapping[File, Mapping[str, str | None]],
    numeric: Callable[[str], bool],
    optional: Collection[str],
) -> Survey:
    starts = _starts(source, files, optional)
    layouts = defaultdict(list)
    for file, start in starts.items():
        layouts[start.layout].append(file)
    names = _common_names(layouts, optional) or source.columns

    columns = _sample(source, starts, names, folder_values)
    if not layouts:
        return Survey({}, names, {}, _table(columns), {})
    first = next(iter(layouts))
    numbers = {name: columns[name] for name in names if numeric(name)}
    notations = decimals.notations(numbers, source, first.dialect.delimiter)
    columns |= {name: list(map(notation.rewrite, columns[name])) for name, notation in notations.items()}
    decimal = "," if decimals.COMMA in notations.values() else "."
    dialect = asdict(first.dialect) | {
        "header": first.header,
        "skip_rows": first.skip_rows,
        "decimal": decimal,
    }
    return Survey(layouts, names, notations, _table(columns), dialect)


def _starts(source: Source, files: Sequence[File], optional: Collection[str]) -> dict[File, _Start]:
    """Takes rows from the first files until there is a sample, and only the layout from the rest."""
    starts: dict[File, _Start] = {}

    def start_of(file: File, size: int, rows: int) -> _Start | None:
        first = next((start.layout for start in starts.values()), None)
        delimiter = first.dialect.separator if first else None
        names = first.names if first and first.header else ()
        table = find_table(file, source, size=size, rows=rows, likely_delimiter=delimiter, likely_names=names)
        if table is None:
            return None
        return _Start(Layout.of(table, file, source, optional), [row.fields for row in table.body[:rows]])

    remaining, wanted = iter(files), _SAMPLE_ROWS
    for file in islice(remaining, _SAMPLE_FILES):
        if start := start_of(file, LONG_LOOK, wanted):
            starts[file] = start
            wanted -= len(start.rows)
        if not wanted:
            break
    rest = list(remaining)
    size = min(max(_ALL_LOOKS // len(files), _SHORT_LOOK), LONG_LOOK)
    others = content.for_each(rest, lambda file: start_of(file, size, rows=0))
    return starts | {file: start for file, start in zip(rest, others, strict=True) if start}


def _common_names(layouts: Mapping[Layout, Sequence[File]], optional: Collection[str]) -> tuple[str, ...]:
    owners: dict[str, tuple[str, File]] = {}
    for layout, files in layouts.items():
        for name in layout.names:
            owners.setdefault(name.lower(), (name, files[0]))
    for layout, files in layouts.items():
        excused = {name.lower() for name in (*layout.names, *optional)}
        for name, owner in (owners[key] for key in owners if key not in excused):
            raise DataError(
                f"{files[0].location} has no column {name!r}, which {owner.location} has. "
                "Leave one of them out of the path, or set input.header if a header was misjudged."
            )
    return tuple(name for name, _ in owners.values())


def _sample(
    source: Source,
    starts: Mapping[File, _Start],
    names: Sequence[str],
    folder_values: Mapping[File, Mapping[str, str | None]],
) -> dict[str, list[str | None]]:
    own = {name.lower() for name in names}
    keys = dict.fromkeys(key for values in folder_values.values() for key in values if key.lower() not in own)
    columns: dict[str, list[str | None]] = {name: [] for name in (*names, *keys)}
    missing = {"", *source.missing}
    for file, start in starts.items():
        rows = [row for row in start.rows if len(row) == start.layout.width and _is_decoded(row)]
        if not rows:
            continue
        positions = {name.lower(): position for position, name in enumerate(start.layout.names)}
        for name, values in columns.items():
            if (position := positions.get(name.lower())) is None:
                values += [folder_values[file].get(name)] * len(rows)
            else:
                values += [None if row[position] in missing else row[position] for row in rows]
    return columns


def _is_decoded(row: Sequence[str]) -> bool:
    text = "".join(row)
    return text.isascii() or not any("\udc80" <= character <= "\udcff" for character in text)


def _table(columns: Mapping[str, Sequence[str | None]]) -> pa.Table:
    return pa.table({name: pa.array(values, pa.string()) for name, values in columns.items()})
