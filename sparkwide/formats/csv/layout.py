"""Finds where the table starts in a file, and what its columns are called."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import count, islice, takewhile

from sparkwide.artifacts.location import File
from sparkwide.config.source import Source
from sparkwide.errors import DataError
from sparkwide.formats.csv import charsets
from sparkwide.formats.csv.dialect import Dialect, Record
from sparkwide.formats.csv.sniffing import EXCEL_HINT, JUDGED_ROWS, NUMBER, sniff, usual_width

MAX_COLUMNS = 20_000

_MISSING_MARKS = {"", "?", "-", "na", "n/a", "nan", "null", "none", "inf", "-inf", "\\n"}


@dataclass(frozen=True)
class Layout:
    """Files that share a layout are read by one scan."""

    dialect: Dialect
    names: tuple[str, ...]
    width: int
    """The fields in a row: one for each name, and an empty one where rows end in a delimiter."""
    header: bool
    skip_rows: int
    """Lines above the table."""
    leading_records: int
    """Records above the data, the header included."""
    holds_replacement_mark: bool
    """Whether the file itself holds U+FFFD, which then cannot be a sign of bytes that were not decoded."""


@dataclass(frozen=True)
class Start:
    """A file's layout and first rows."""

    layout: Layout
    rows: list[list[str]]


def examine(
    file: File,
    source: Source,
    *,
    size: int,
    rows: int = 0,
    optional: Collection[str] = (),
    like: Layout | None = None,
) -> Start | None:
    """Reads about `size` bytes of a file that is probably written `like` another. None if it is empty."""
    text, encoding = charsets.first_lines(file.location, size, source.encoding)
    dialect = sniff(text, encoding, source, like and like.dialect.delimiter)
    lines = text.split("\n")
    skip = source.skip_rows if source.skip_rows is not None else int(bool(EXCEL_HINT.match(text)))
    records = list(islice(dialect.records(lines, skip), max(rows + 1, JUDGED_ROWS)))
    if not records:
        return None

    known = source.columns or (like.names if like and like.header else ())
    judge = _Judge(source, {name.lower() for name in known}, {name.lower() for name in optional})
    if source.skip_rows is None:
        records = records[judge.title_rows(records[:JUDGED_ROWS]) :]
    header = judge.has_header(records[:JUDGED_ROWS]) if source.header is None else source.header
    first, body = records[0], records[header:]

    width = len(first.fields) if header else usual_width(body)
    if width > MAX_COLUMNS:
        raise DataError(f"{file.location} has {width:,} columns. The limit is {MAX_COLUMNS:,}; try LibSVM.")
    if header and (not source.columns or judge.names_known(first)):
        names = _distinct(first.fields)
    elif source.columns:
        names = _given_names(file, source, optional, width, body)
    else:
        names = _distinct([""] * width)
    above = sum(1 for _ in dialect.records(lines[: first.line - 1]))
    width = len(names) + _ends_in_delimiter(body, len(names))
    layout = Layout(dialect, names, width, header, first.line - 1, above + header, "\ufffd" in text)
    return Start(layout, [record.fields for record in body[:rows]])


@dataclass(frozen=True)
class _Judge:
    """Tells titles and headers from data."""

    source: Source
    known: set[str]
    optional: set[str]

    def names_known(self, record: Record) -> bool:
        required = self.known - self.optional or self.known
        return bool(required) and required <= {field.strip().lower() for field in record.fields}

    def has_header(self, records: Sequence[Record]) -> bool:
        if self.names_known(records[0]):
            return True
        return not (self.source.columns and not self.source.header) and self._looks_like_header(records)

    def title_rows(self, records: Sequence[Record]) -> int:
        width = usual_width([record for record in records if len(record.fields) > 1])
        if sum(len(record.fields) == width for record in records) < len(records) / 3:
            return 0  # a table of one column
        titles = list(takewhile(lambda record: self._may_be_title(record, width), records[:-1]))
        if titles and self.source.header is not False and self.has_header(records[len(titles) :]):
            return len(titles)
        # With no header to mark the start, a short row may be a damaged one. Only a lone text is a title.
        return sum(1 for _ in takewhile(lambda record: len(record.fields) == 1 and width > 2, titles))

    def _may_be_title(self, record: Record, width: int) -> bool:
        first, filled = record.fields[0], sum(map(bool, record.fields))
        if not first or NUMBER.fullmatch(first) or self.names_known(record):
            return False
        return filled <= width / 2 or len(record.fields) < width

    def _looks_like_header(self, records: Sequence[Record]) -> bool:
        """A header has words above numbers, and its names do not come back as values."""
        first = records[0].fields
        body = [record.fields for record in records if record.fields != first]
        missing = _MISSING_MARKS | {text.lower() for text in self.source.missing}
        above_numbers = recurring = numbers = 0
        for position, name in enumerate(field.strip() for field in first):
            if name.lower() in missing:
                continue
            below = (row[position].strip() for row in body if position < len(row))
            values = [value for value in below if value.lower() not in missing]
            recurring += name in values
            if NUMBER.fullmatch(name):
                numbers += 1
            else:
                above_numbers += (
                    sum(bool(NUMBER.fullmatch(value)) for value in values) > 0.8 * len(values) > 0
                )
        return above_numbers > recurring or not (numbers or recurring)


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
    """Names that Spark can tell apart: an empty one is c<position>, and a repeat gets _2, _3 and so on."""
    wanted = [field.strip() or f"c{position}" for position, field in enumerate(header, 1)]
    reserved = {name.lower() for name in wanted}
    names: dict[str, str] = {}
    for name in wanted:
        if name.lower() in names:
            name = next(new for n in count(2) if (new := f"{name}_{n}").lower() not in reserved)
            reserved.add(name.lower())
        names[name.lower()] = name
    return tuple(names.values())
