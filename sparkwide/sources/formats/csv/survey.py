"""Inspects a source's CSV files on the driver, to learn their layouts and take a sample before the tasks read them."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import islice

import pyarrow as pa

from sparkwide.config.source import Source
from sparkwide.errors import DataError
from sparkwide.sources.formats import content
from sparkwide.sources.formats.csv import decimals
from sparkwide.sources.formats.csv.dialect import Dialect
from sparkwide.sources.formats.csv.layout import Layout
from sparkwide.sources.formats.csv.reader import CsvReader
from sparkwide.sources.formats.csv.sniffing import usual_width
from sparkwide.sources.formats.csv.table import LONG_LOOK, find_table
from sparkwide.sources.formats.pieces import ArrowRows
from sparkwide.sources.formats.rows import PROBLEM, Rows
from sparkwide.sources.formats.scan import Scanner
from sparkwide.storage.location import File

_DUMPED_NULL = r"\N"  # Hive, MySQL, PostgreSQL and ClickHouse write null this way.
_SHORT_LOOK = 32 << 10
_ALL_LOOKS = 32 << 20
_SAMPLE_ROWS = 1000
_SAMPLE_FILES = 200


def read(scanner: Scanner, numeric: Callable[[str], bool], optional: Collection[str]) -> Rows:
    source = scanner.source
    missing = (*source.missing, _DUMPED_NULL)
    layouts, first_rows = _layouts(source, scanner.files, optional)
    names = _common_names(layouts, optional) or source.columns
    if not names:
        raise DataError(f"{source.origin} is empty: it has no header and no rows. Check what wrote it.")
    first = next(iter(layouts.values()), Layout(Dialect(), tuple(names), len(names)))
    known = bool(source.encoding)
    readers = {layout: CsvReader(layout, missing, knows_encoding=known) for layout in [first, *layouts.values()]}

    sample: dict[str, list[str | None]] = {name: [] for name in (*names, *scanner.partitions.types(beside=names))}
    for file, text in first_rows.items():
        rows = pa.table(readers[layouts[file]].parse(text, layouts[file].names))
        rows = rows.filter(rows[PROBLEM].is_null())
        own = {name.lower(): values for name, values in rows.to_pydict().items()}
        for name, values in sample.items():
            values += own.get(name.lower(), [scanner.partitions.values[file].get(name)] * len(rows))
    notations = decimals.notations({x: sample[x] for x in names if numeric(x)}, source, first.dialect.delimiter)
    sample |= {name: list(map(notation.rewrite, sample[name])) for name, notation in notations.items()}
    for reader in readers.values():
        reader.notations = {name.lower(): notation for name, notation in notations.items()}

    decimal = "," if decimals.COMMA in notations.values() else "."
    dialect = asdict(first.dialect) | {"header": first.header, "skip_rows": first.skip_rows, "decimal": decimal}
    return ArrowRows.of(
        scanner,
        [CsvReader(Layout(first.dialect, tuple(names), len(names)))],
        [piece for file, layout in layouts.items() for piece in readers[layout].pieces(file)],
        text=True,
        format="csv",
        sample=pa.table({name: pa.array(values, pa.string()) for name, values in sample.items()}),
        dialect=dialect if layouts else {},
        decimal_marks={name.lower(): notation.decimal for name, notation in notations.items()},
        index_columns=first.index_columns,
    )


def resembles(source: Source, file: File) -> bool:
    with suppress(DataError):
        table = find_table(file, source)
        return bool(table and usual_width([table.header] if table.header else table.body) > 1)
    return False


def row_lines(source: Source, file: File) -> Iterator[int]:
    """Yields the number of the line on which each row starts."""
    if table := find_table(file, source):
        above = table.lines_above_rows
        for text in CsvReader(Layout(table.dialect, (), 0, lines_above_rows=above)).blocks(file, None):
            yield from (record.line for record in table.dialect.records(text, above))
            above += text.count("\n") + text.count("\r") - text.count("\r\n")


def _layouts(
    source: Source, files: Sequence[File], optional: Collection[str]
) -> tuple[dict[File, Layout], dict[File, str]]:
    """Returns the layout of each file that is not empty, and enough of the first files' first rows for a sample."""
    layouts: dict[File, Layout] = {}
    first_rows: dict[File, str] = {}

    def look(file: File, size: int, rows: int = 0) -> tuple[Layout, str, int] | None:
        first = next(iter(layouts.values()), None)
        delimiter = first.dialect.separator if first else None
        names = first.names if first and first.header else ()
        table = find_table(file, source, size=size, rows=rows, likely_delimiter=delimiter, likely_names=names)
        if table is None:
            return None
        return (Layout.of(table, file, source, optional), table.first_rows, len(table.body[:rows]))

    remaining, wanted = iter(files), _SAMPLE_ROWS
    for file in islice(remaining, _SAMPLE_FILES):
        if found := look(file, LONG_LOOK, wanted):
            layouts[file], first_rows[file], rows = found
            if not (wanted := wanted - rows):
                break
    rest, size = list(remaining), min(max(_ALL_LOOKS // len(files), _SHORT_LOOK), LONG_LOOK)
    others = content.for_each(rest, lambda file: look(file, size))
    return layouts | {file: found[0] for file, found in zip(rest, others, strict=True) if found}, first_rows


def _common_names(layouts: Mapping[File, Layout], optional: Collection[str]) -> tuple[str, ...]:
    examples: dict[tuple[str, ...], File] = {}
    for file, layout in layouts.items():
        examples.setdefault(layout.names, file)
    owners: dict[str, tuple[str, File]] = {}
    for names, file in examples.items():
        for name in names:
            owners.setdefault(name.lower(), (name, file))
    for names, file in examples.items():
        excused = {name.lower() for name in (*names, *optional)}
        for name, owner in (owners[key] for key in owners if key not in excused):
            raise DataError(
                f"{file.location} has no column {name!r}, which {owner.location} has. "
                "Leave one of them out of the path, or set input.header if a header was misjudged."
            )
    return tuple(name for name, _ in owners.values())
