"""How a file is written, and a parser that splits it into rows as Spark's does."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from sparkwide.sources.formats.content import MAX_LINE


class Record(NamedTuple):
    line: int
    """Where it starts, from 1."""
    fields: list[str]


@dataclass(frozen=True)
class Dialect:
    """Its fields are named as the keys of Source."""

    delimiter: str = ","
    quote: str = '"'
    escape: str = '"'
    multiline: bool = False
    encoding: str = "utf-8"

    @cached_property
    def separator(self) -> str:
        """The delimiter without its spaces."""
        return self.delimiter.strip(" ") or self.delimiter

    @cached_property
    def trims(self) -> bool:
        """Whether spaces around a field are layout, as with ", "."""
        return self.separator != self.delimiter

    @cached_property
    def quoted_fields(self) -> re.Pattern[str]:
        """Finds each well-formed quoted field in a text."""
        separator = re.escape(self.separator)
        field = f"(?:^|(?<={separator})){self._opening.pattern}{re.escape(self.quote)} *(?={separator}|$)"
        return re.compile(field, re.MULTILINE | re.DOTALL)

    @cached_property
    def _opening(self) -> re.Pattern[str]:
        """A quoted field up to its closing mark."""
        quote, escape = re.escape(self.quote), re.escape(self.escape)
        escaped = quote * 2 if escape == quote else f"{escape}.?"
        return re.compile(f"{' *' if self.trims else ''}{quote}((?:[^{quote}{escape}]++|{escaped})*+)", re.DOTALL)

    def records(self, lines: Iterable[str], skip: int = 0) -> Iterator[Record]:
        """The rows that hold anything, below the first `skip` lines."""
        numbered = enumerate(lines, 1)
        following = (line for _, line in numbered) if self.multiline else iter(())
        for number, line in numbered:
            if number <= skip:
                continue
            quoted = self.quote and self.quote in line
            fields = self._split_quoted(line, following) if quoted else self._split(line)
            if fields[0].strip(" \t") or any(fields[1:]):
                yield Record(number, fields)

    def _split(self, text: str) -> list[str]:
        fields = text.split(self.separator)
        return [field.strip(" \t") for field in fields] if self.trims else fields

    def _split_quoted(self, line: str, following: Iterator[str]) -> list[str]:
        fields, start = [], 0
        while start <= len(line):
            closed = start
            if opening := self._opening.match(line, start):
                pieces, size = [opening[1]], 0
                while opening.end() == len(line) and size < MAX_LINE and (more := next(following, None)) is not None:
                    line, start, size = self.quote + more, 0, size + len(more) + 1
                    opening = self._opening.match(line) or opening
                    pieces.append(opening[1])
                closed = min(opening.end() + 1, len(line))
            end = line.find(self.separator, closed)
            end = len(line) if end < 0 else end
            if not opening:
                fields += self._split(line[start:end])
            elif line[closed:end].strip(" \t"):  # text after the closing mark makes the marks plain text
                fields.append(self.quote + "\n".join(pieces) + line[closed - 1 : end])
            else:
                fields.append(self._unescape("\n".join(pieces)))
            start = end + len(self.separator)
        return fields

    def _unescape(self, text: str) -> str:
        if self.escape not in text:
            return text
        return re.sub(f"{re.escape(self.escape)}([{re.escape(self.quote + self.escape)}])", r"\1", text)
