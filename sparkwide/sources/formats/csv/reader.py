"""Reads CSV with pyarrow. Every column is text, so that 007 and 20-digit ids survive."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from itertools import pairwise, product
from math import ceil, isclose

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from sparkwide.sources.formats import content, packing
from sparkwide.sources.formats.charsets import MARKING, UNDECODED, WIDE, damage, refuse_undecodable
from sparkwide.sources.formats.csv.decimals import COMMA, POINT, Notation
from sparkwide.sources.formats.csv.dialect import Dialect, is_blank
from sparkwide.sources.formats.csv.layout import Layout
from sparkwide.sources.formats.pieces import Columns, Piece, Reader
from sparkwide.sources.formats.rows import PROBLEM, RAW
from sparkwide.storage.location import File

BLOCK = 16 << 20
"""About this many bytes are parsed at a time."""

_CACHED_BYTES = 384 << 10  # Parsing is a third faster in steps that fit the processor's cache.
_UNPACKED_RATIO = 4
_MANY_TERMS = 1000
TOTAL = re.compile(
    r"(?i)\W*((grand |sub-? ?)?totals?|sum|(zwischen)?summe|gesamt\w*|totaal|totale|average|mean|avg"
    r"|合计|总计|小计|合計|итого)\b"
)
"""The pattern for the start of a row of totals or averages."""

Span = tuple[int, int] | None
"""A range of bytes, which stands for the lines that start in it, or None for a whole file that cannot be split."""


@dataclass(eq=False)
class CsvReader(Reader):
    layout: Layout
    missing: Sequence[str] = ()
    notations: Mapping[str, Notation] = field(default_factory=dict)
    """The notation of each column whose numbers are rewritten, keyed by its name in lower case."""
    knows_encoding: bool = False

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema((name, pa.string()) for name in self.layout.names)

    def pieces(self, file: File) -> list[Piece]:
        if packing.suffix_of(file.location.name):
            return [Piece(file, self, None, _UNPACKED_RATIO * file.size)]
        if self.layout.dialect.multiline or self.layout.dialect.encoding in WIDE or not self.layout.has_line_feeds:
            return [Piece(file, self, None, file.size)]
        count = ceil(file.size / BLOCK)
        cuts = [file.size * number // count for number in range(count + 1)]
        return [Piece(file, self, (start, stop), stop - start) for start, stop in pairwise(cuts)]

    def read(self, file: File, parts: Sequence[Span], columns: Sequence[str]) -> Iterator[Columns]:
        for text in (text for part in parts for text in self.blocks(file, part)):
            if UNDECODED in text and not self.knows_encoding:
                refuse_undecodable(file.location, self.layout.dialect.encoding, may_skip=True)
            yield self.parse(text, columns)

    def blocks(self, file: File, span: Span) -> Iterator[str]:
        """Yields the text below the header, in blocks of whole rows."""
        blocks = self._stream(file) if span is None else iter([self._range(file, *span)])
        if not (span and span[0]):
            first, skip = next(blocks, "").removeprefix("\ufeff"), self.layout.lines_above_rows
            yield "".join(re.split(r"\r\n?|\n", first, maxsplit=skip)[skip:]) if skip else first
        yield from blocks

    def _range(self, file: File, start: int, stop: int) -> str:
        with content.as_listed(file, may_grow=True) as stored:
            lines = io.BufferedReader(stored)

            def next_line(position: int) -> int:
                lines.seek(position - 1)
                return min(position - 1 + len(lines.readline()), file.size)

            first, end = start and next_line(start), next_line(stop)
            stored.seek(first)
            return str(stored.read_buffer(end - first), self.layout.dialect.encoding, MARKING)

    def _stream(self, file: File) -> Iterator[str]:
        dialect = self.layout.dialect
        with content.as_listed(file, may_grow=True), content.opened(file.location) as stream:
            text = io.TextIOWrapper(stream, dialect.encoding, MARKING, newline="")
            while block := text.read(BLOCK) + text.readline():
                lines, size = [block], 0
                is_open = dialect.multiline and dialect.ends_within_quotes(block.removeprefix("\ufeff"))
                while is_open and size < content.MAX_LINE and (line := text.readline()):
                    lines.append(line)
                    size, is_open = size + len(line), dialect.ends_within_quotes(dialect.quote + line)
                yield "".join(lines)

    def parse(self, text: str, columns: Sequence[str]) -> Columns:
        """Parses text that holds whole rows, and returns these columns and PROBLEM."""
        standard = self.layout.dialect.standard(text)
        positions = {name: str(position) for position, name in enumerate(self.layout.names)}
        wanted = list(dict.fromkeys(["0", *(positions[column] for column in columns)]))
        table, ragged = self._split(standard, wanted, self.missing)
        problems = pa.nulls(len(table), pa.string())
        if ragged or UNDECODED in text or _blank(table).true_count or self._may_have_captions(table):
            table, problems = self._checked(table, ragged, text, standard)
        found = {column: table[positions[column]] for column in columns}
        for column in columns:
            if notation := self.notations.get(column.lower()):
                found[column] = notation.rewrite_all(found[column])
        last = standard[-4096:].rstrip(f"\r\n {self.layout.dialect.marks[0]}").rpartition("\n")[2]
        if TOTAL.match(last) and self._ends_in_sums(standard):
            fault = "holds the sums of the rows above, and is none of them"
            problems = pa.concat_arrays([problems[:-1], pa.array([fault])])
        return found | {PROBLEM: problems}

    def _may_have_captions(self, table: pa.RecordBatch) -> bool:
        """Returns whether a row may repeat the header or the line of units, as happens in concatenated files.

        To be quick, this looks only at the columns that were read anyway.
        """
        for caption in self.layout.captions:
            rows = table
            for position in (name for name in table.schema.names if int(name) < len(caption)):
                if not len(rows := rows.filter(_spell(rows[position], caption[int(position)], self.missing))):
                    break
            else:
                return True
        return False

    def _ends_in_sums(self, standard: str) -> bool:
        """Returns whether the last row holds totals, as in a spreadsheet. As data it would outweigh all other rows."""
        delimiter, quote = self.layout.dialect.marks
        plain = Dialect(delimiter, quote, quote, multiline=True)
        *above, last = (record.fields for record in plain.records(standard))
        for (position, text), notation in product(enumerate(last), (POINT, COMMA)):
            with suppress(ValueError, IndexError):
                total, *terms = (float(notation.rewrite(x) or 0) for x in (text, *(row[position] for row in above)))
                if sum(map(bool, terms)) > 2 and isclose(total, sum(terms), rel_tol=1e-4):
                    return True
                # The total of a file of several blocks exceeds the sum of the last block.
                if sum(map(bool, terms)) > _MANY_TERMS and total > sum(map(abs, terms)):
                    return True
        return False

    def _split(
        self, standard: str, wanted: Sequence[str], missing: Sequence[str] = ()
    ) -> tuple[pa.RecordBatch, list[csv.InvalidRow]]:
        """Returns the rows that have the right number of fields, and the others. Columns are named by position."""
        data, (delimiter, quote) = standard.encode() or b"\n", self.layout.dialect.marks
        names, ragged = list(map(str, range(self.layout.width))), []

        def note(row: csv.InvalidRow) -> str:
            ragged.append(row)
            return "skip"

        read = partial(
            csv.read_csv,
            pa.py_buffer(data),
            parse_options=csv.ParseOptions(
                delimiter=delimiter,
                quote_char=quote or False,
                newlines_in_values=self.layout.dialect.multiline,
                invalid_row_handler=note,
            ),
            convert_options=csv.ConvertOptions(
                include_columns=wanted,
                column_types=dict.fromkeys(wanted, pa.string()),
                null_values=["", *missing],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        try:
            step = max(_CACHED_BYTES, 4096 * len(names))
            table = read(csv.ReadOptions(column_names=names, use_threads=False, block_size=step))
        except pa.ArrowInvalid:  # A row is longer than a step, so the text is parsed in one.
            ragged.clear()
            table = read(csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1))
        arrays = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
        return pa.record_batch(arrays, wanted), ragged

    def _checked(
        self, table: pa.RecordBatch, ragged: Sequence[csv.InvalidRow], text: str, standard: str
    ) -> tuple[pa.RecordBatch, pa.Array]:
        """Drops blank rows, puts those of the wrong length back in order, and says what is wrong with each bad row."""
        dialect = self.layout.dialect
        whole, _ = self._split(standard, list(map(str, range(self.layout.width))))
        blank = _blank(whole).to_pylist()
        problems: list[str | None] = [None] * len(whole)
        faults = ("repeats the header", "describes the columns, as a line of units does, and is no data")
        for caption, fault in zip(self.layout.captions, faults, strict=False):
            same = reduce(pc.and_, map(_spell, whole.columns, caption))
            for place in pc.indices_nonzero(same).to_pylist():
                problems[place] = fault
        if UNDECODED in text:
            lines = pc.binary_join_element_wise(*whole.columns, dialect.separator, null_handling="replace")
            for place in pc.indices_nonzero(pc.match_substring(lines, UNDECODED)).to_pylist():
                problems[place] = damage(dialect.encoding)

        as_written = []
        if ragged and not dialect.multiline:
            pairs = zip(re.split(r"\r\n?|\n", text), standard.split("\n"), strict=True)
            as_written = [line for line, rewritten in pairs if rewritten]
        values, absent = [], {"", *self.missing}
        for row in ragged:
            fields = next(dialect.split(row.text))
            blank.append(is_blank(fields))
            problems.append(self._problem(len(fields), as_written[row.number - 1] if as_written else row.text))
            values.append({str(position): value for position, value in enumerate(fields) if value not in absent})

        is_ragged = np.zeros(len(blank), bool)
        is_ragged[[row.number - 1 for row in ragged]] = True
        order = np.argsort(np.argsort(is_ragged, kind="stable"))
        order = order[~np.array(blank, bool)[order]]
        rows = pa.concat_batches([table, pa.RecordBatch.from_pylist(values, table.schema)])
        return rows.take(order), pa.array(problems, pa.string()).take(order)

    def _problem(self, fields: int, line: str) -> str:
        layout, quote = self.layout, self.layout.dialect.quote
        expected = f"the header has {layout.width}" if layout.header else f"{layout.width} are expected"
        if quote and line.count(quote) % 2:
            expected += " and an unpaired quotation mark (see input.multiline and input.quote)"
        return f"has {fields} field{'s' * (fields != 1)} where {expected}{RAW}{line}"


def _blank(table: pa.RecordBatch) -> pa.Array:
    first, *others = table.columns
    if not all(column.null_count for column in others):
        return pa.repeat(False, len(table))
    return reduce(pc.and_, map(pc.is_null, others), pc.equal(pc.utf8_trim(first, " \t"), "").fill_null(True))


def _spell(values: pa.Array, field: str, missing: Sequence[str] = ()) -> pa.Array:
    """Returns a mask of the values that equal this field, allowing for a concatenated file's byte-order mark."""
    spellings = [field, f"\ufeff{field}", f'\ufeff"{field}"'] + [None] * (field in ("", *missing))
    return pc.is_in(values, pa.array(spellings, pa.string()))
