"""Describes a CSV file's dialect, and rewrites its text into a standard form that every parser reads alike."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))


class Record(NamedTuple):
    line: int
    """The line on which the row starts, counted from 1."""
    last_line: int
    fields: list[str]


@dataclass(frozen=True)
class Dialect:
    """How a CSV file is written. The fields have the same names as the settings of Source."""

    delimiter: str = ","
    quote: str = '"'
    escape: str = '"'
    multiline: bool = False
    encoding: str = "utf-8"

    @cached_property
    def separator(self) -> str:
        """Returns the delimiter without any spaces that pad it."""
        return self.delimiter.strip(" ") or self.delimiter

    @cached_property
    def marks(self) -> tuple[str, str]:
        """Returns the delimiter and the quotation mark of the standard form. pyarrow needs each to be one byte."""
        separator = self.separator if len(self.separator.encode()) == 1 else "\x1f"
        return separator, self.quote if self.quote.isascii() else "\x1e"

    def standard(self, text: str) -> str:
        """Rewrites whole rows as RFC 4180 has them, with no padding, backslash escapes or stray quotation marks.

        Each line of the input becomes one line of the result.
        """
        if "\r" in text and not (self.multiline and text.count("\r\n") < text.count("\n")):
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        if not self.quote or self.quote not in text:
            return self._unquoted(text)
        if self._is_standard(text):
            return text
        between, *rest = self._opened_fields.split(text)
        mark, parts = self.marks[1], [self._unquoted(between)]
        for closed, stray, unclosed, between in zip(*[iter(rest)] * 4, strict=True):
            value = self.quote + stray if stray is not None else self._escaped.sub(r"\1", closed or unclosed or "")
            parts += [mark, value.replace(mark, 2 * mark), mark, self._unquoted(between)]
        return "".join(parts)

    def records(self, text: str, lines_above: int = 0) -> Iterator[Record]:
        """Yields the rows that are not blank, with their line numbers."""
        reader, line = self.split(self.standard(text)), lines_above
        for fields in reader:
            if not is_blank(fields):
                yield Record(line + 1, lines_above + reader.line_num, fields)
            line = lines_above + reader.line_num

    def split(self, standard: str) -> Any:
        """Returns Python's CSV reader for standard text. It tells each row's line, and accepts rows of any length."""
        delimiter, mark = self.marks
        quoting: Any = csv.QUOTE_MINIMAL if mark else csv.QUOTE_NONE
        return csv.reader(io.StringIO(standard, ""), delimiter=delimiter, quotechar=mark or None, quoting=quoting)

    def ends_within_quotes(self, text: str) -> bool:
        if self.quote not in text or self._is_standard(text):
            return False
        last = deque(re.finditer(rf"{self._opening}{self._body()}(?:{self._closing}|(\Z))", text), 1)
        return bool(last and last[0].lastindex)

    @cached_property
    def quoted_fields(self) -> re.Pattern[str]:
        """Returns a pattern that captures the content of each well-formed quoted field, even across lines."""
        return re.compile(f"{self._opening}({self._body()}){self._closing}")

    @cached_property
    def _opened_fields(self) -> re.Pattern[str]:
        """Returns a pattern for a field that starts with a quotation mark.

        Its three groups capture a properly closed field, one whose marks are plain text, and one whose line ends first.
        """
        line, rest = self._body(r"\r\n"), rf"(?:(?!{re.escape(self.separator)})[^\r\n])*+"
        # Hive's text and tab-separated text are seldom quoted, so in them a lone quotation mark spans no delimiter.
        stray = f"{line}{re.escape(self.quote)}{rest}" + f"|{rest}" * (self.separator in ("\t", "\x01"))
        closed = f"({self._body() if self.multiline else line}){self._closing}"
        return re.compile(rf"{self._opening}(?:{closed}|({stray})|([^\r\n]*+))")

    @cached_property
    def _opening(self) -> str:
        quote, separator = re.escape(self.quote), re.escape(self.separator)
        if self.separator != self.delimiter:
            return rf"(?:(?<![^\r\n])|(?<={separator})){self._padding}*+{quote}"
        # Starting with the quotation mark makes the search fast.
        return rf"{quote}(?:(?<![^\r\n]{quote})|(?<={separator}{quote}))"

    @cached_property
    def _closing(self) -> str:
        return rf"{re.escape(self.quote)}{self._padding}*+(?={re.escape(self.separator)}|[\r\n]|\Z)"

    @cached_property
    def _padding(self) -> str:
        return "[ \t]".replace(self.separator[0], "") if self.separator[0].isspace() else "[ \t]"

    def _body(self, ends: str = "") -> str:
        quote, escape = re.escape(self.quote), re.escape(self.escape)
        escaped = quote * 2 if escape == quote else f"{escape}[{quote}{escape}]?"
        return f"(?:[^{quote}{escape}{ends}]++|{escaped})*+"

    @cached_property
    def _escaped(self) -> re.Pattern[str]:
        return re.compile(f"{re.escape(self.escape)}([{re.escape(self.quote + self.escape)}])")

    def _unquoted(self, text: str) -> str:
        mark = self.marks[0]
        text = text.replace(self.separator, mark)
        if self.separator == self.delimiter:
            return text
        inner = rf"[^{re.escape(mark)}\r\n]"
        return re.sub(f"(?<!{inner}){self._padding}++|{self._padding}++(?!{inner})", "", text)

    def _is_standard(self, text: str) -> bool:
        """Returns whether the text is in the standard form already.

        Most text is, and Arrow's regular expressions find that out many times faster than Python's.
        """
        if self.marks != (self.delimiter, self.quote):
            return False
        quote, escape, ends = (rf"\x{{{ord(mark):x}}}" for mark in (self.quote, self.escape, self.delimiter))
        inside = f"[^{quote}{escape}" + (r"]" if self.multiline else r"\r\n]") + f"|{quote}{quote}" * (escape == quote)
        field = rf"(?:{quote}(?:{inside})*{quote}|[^{quote}{ends}\r\n][^{ends}\r\n]*)?"
        whole = rf"^(?:{field}[{ends}\r\n])*{field}$"
        return bool(pc.match_substring_regex(pa.scalar(text.encode()), whole).as_py())


def is_blank(fields: list[str]) -> bool:
    return not (fields and (fields[0].strip(" \t") or any(fields[1:])))
