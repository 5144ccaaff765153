"""Finds the table in a CSV file, which may start below a title and may or may not have a header."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile

from sparkwide.config.source import Source
from sparkwide.errors import DataError
from sparkwide.sources.formats import charsets
from sparkwide.sources.formats.csv.dialect import Dialect, Record
from sparkwide.sources.formats.csv.sniffing import EXCEL_HINT, JUDGED_ROWS, NUMBER, sniff, usual_width
from sparkwide.storage.location import File

LONG_LOOK = 1 << 20

_TELLING_ROWS = 5
_MISSING_MARKS = {"", "?", "-", "na", "n/a", "nan", "null", "none", "inf", "-inf", "\\n"}


@dataclass(frozen=True)
class Table:
    dialect: Dialect
    header: Record | None
    body: list[Record]
    """The first rows of data."""
    skip_rows: int
    """The number of lines above the table."""
    first_rows: str
    """The text of as many rows as were asked for."""
    has_line_feeds: bool
    captions: tuple[Record, ...]
    """The header, and any line below it that describes the columns, as one of units does."""

    @property
    def lines_above_rows(self) -> int:
        return self.header.last_line if self.header else self.skip_rows


def find_table(
    file: File,
    source: Source,
    *,
    size: int = LONG_LOOK,
    rows: int = 0,
    likely_delimiter: str | None = None,
    likely_names: Collection[str] = (),
) -> Table | None:
    """Returns the table that starts in about the first `size` bytes of a file, or None if the file is empty.

    It parses at least `rows` rows, if those bytes hold that many.
    """
    raw, encoding = charsets.first_lines(file.location, size, source.encoding)
    text = raw.replace("\r\n", "\n").replace("\r", "\n")
    dialect = sniff(text, encoding, source, likely_delimiter)
    lines = text.split("\n")
    skip = source.skip_rows if source.skip_rows is not None else int(bool(EXCEL_HINT.match(text)))
    records = list(islice(dialect.records("\n".join(lines[skip:]), skip), rows + JUDGED_ROWS))
    if not records:
        if len(text) > size / 2:
            raise DataError(f"{file.location} starts with too many lines that hold no row. Remove them.")
        return None

    judge = _Judge(source, source.columns or likely_names)
    if source.skip_rows is None:
        records = records[judge.title_rows(records[:JUDGED_ROWS]) :]
    has_header = judge.has_header(records[:JUDGED_ROWS]) if source.header is None else source.header
    header, body = records[0] if has_header else None, records[has_header:]
    if header and charsets.UNDECODED in "".join(header.fields):
        charsets.refuse_undecodable(file.location, encoding)
    first_rows = "\n".join(lines[body[0].line - 1 : body[:rows][-1].last_line]) if body[:rows] else ""
    captions = (header, *judge.units(header, body[:JUDGED_ROWS])) if header else ()
    return Table(dialect, header, body, records[0].line - 1, first_rows, "\n" in raw, captions)


def spells(record: Record, names: Collection[str]) -> bool:
    """Returns whether a row holds more than half of these names, in any order and whatever else it holds."""
    known = {name.lower() for name in names}
    return len(known & {field.strip().lower() for field in record.fields}) > len(known) / 2


@dataclass(frozen=True)
class _Judge:
    """Tells titles and headers from data."""

    source: Source
    names: Collection[str]

    def has_header(self, records: Sequence[Record]) -> bool:
        if spells(records[0], self.names):
            return True
        return bool(self.source.header or not self.source.columns) and self._looks_like_header(records)

    def title_rows(self, records: Sequence[Record]) -> int:
        width = usual_width([record for record in records if len(record.fields) > 1])
        if sum(len(record.fields) == width for record in records) < len(records) / 3:
            return 0  # The table has only one column.
        titles = list(takewhile(lambda record: self._may_be_title(record, width), records[:-1]))
        if titles and self.source.header is not False and self.has_header(records[len(titles) :]):
            return len(titles)
        # With no header to mark the start, a short row may be a damaged one. Only a lone text is a title.
        return sum(1 for _ in takewhile(lambda record: len(record.fields) == 1 and width > 2, titles))

    def units(self, header: Record, body: Sequence[Record]) -> list[Record]:
        """Returns the first row in a list if it looks like a line of units, and otherwise an empty list.

        Such a row has words and no number in the columns where all other rows have numbers.
        """
        rows = [record.fields for record in body if len(record.fields) == len(body[0].fields)]
        others = [row for row in rows if row not in (header.fields, body[0].fields)]
        unusual = []
        for own, *below in zip(body[0].fields, *others, strict=True) if others else ():
            values = [value for value in below if not self._is_missing(value)]
            is_usual_gap = self._is_missing(own) and len(values) < len(below)
            if len(values) >= _TELLING_ROWS and all(map(NUMBER.fullmatch, values)) and not is_usual_gap:
                unusual.append(own)
        if any(re.match(r"\W*\d", text) for text in unusual) or all(map(self._is_missing, unusual)):
            return []
        return [body[0]] if len(unusual) > 1 else []  # A single word may be a value, such as "unknown".

    def _is_missing(self, text: str) -> bool:
        return text.strip().lower() in (*_MISSING_MARKS, *map(str.lower, self.source.missing))

    def _may_be_title(self, record: Record, width: int) -> bool:
        first, filled = record.fields[0], sum(map(bool, record.fields))
        if not first or NUMBER.fullmatch(first) or spells(record, self.names):
            return False
        return filled <= width / 2 or len(record.fields) < width

    def _looks_like_header(self, records: Sequence[Record]) -> bool:
        """Returns whether the first row looks like a header, whose names stand above numbers and do not recur below."""
        first = records[0].fields
        body = [record.fields for record in records if record.fields != first]
        above_numbers = recurring = values_on_top = 0
        for position, name in enumerate(field.strip() for field in first):
            below = (row[position].strip() for row in body if position < len(row))
            values = [value for value in below if not self._is_missing(value)]
            recurring += name in values
            if NUMBER.fullmatch(name) or self._is_missing(name):
                values_on_top += bool(name)
            else:
                above_numbers += sum(map(bool, map(NUMBER.fullmatch, values))) > 0.8 * len(values) > 0
        return above_numbers > recurring or not (values_on_top or recurring)
