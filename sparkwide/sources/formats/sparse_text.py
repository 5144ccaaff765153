"""Holds the parsing that LibSVM and Paddle lines share. The patterns mean the same in Python and in Java."""

from collections.abc import Iterator, Sequence

from pyspark.sql import DataFrame

from sparkwide.config.source import Source
from sparkwide.sources.formats import charsets
from sparkwide.sources.formats.scan import Scanner, text_schema, union
from sparkwide.spark import sql
from sparkwide.storage.location import File

LINE = "_sparkwide_line"


def _at_most(limit: int) -> str:
    """Returns a pattern for the whole numbers up to `limit`, so that no cast can overflow, in ANSI mode or not."""
    digits = str(limit)
    smaller = [
        f"{digits[:place]}[0-{int(digit) - 1}][0-9]{{{len(digits) - place - 1}}}"
        for place, digit in enumerate(digits)
        if digit != "0"
    ]
    return f"(?:[0-9]{{1,{len(digits) - 1}}}+|{'|'.join(smaller)}|{digits})"


ID = _at_most(2**63 - 1)
NUMBER = r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?"
PAIR = f"{ID}:(?:{NUMBER}|(?i:nan|[+-]?inf(?:inity)?))"


def run_of(token: str, spaces: str = " ") -> str:
    """Returns a pattern for any number of tokens. It never backtracks, or a long line would overflow Java's stack."""
    return f"(?:{token}(?![^ \\t])[{spaces}]*+)*+"


def scan_lines(scanner: Scanner) -> DataFrame:
    """Returns the files' lines in the column LINE.

    Valid rows are ASCII, so only UTF-16 and UTF-32, which write ASCII differently, need decoding.
    """

    def lines_of(files: Sequence[File], encoding: str) -> DataFrame:
        lines = scanner.scan(files, "text", charsets.spark_line_end(encoding), text_schema([LINE]))
        if encoding not in charsets.WIDE:
            return lines
        decoded = f"decode(CAST({LINE} AS BINARY), '{encoding[:-3]}{encoding[-2:]}')"
        return sql.select(lines, {LINE: f"btrim({decoded}, '\\r\ufeff')"}, keep=True)

    groups = scanner.grouped(lambda file: charsets.of_file(file.location, scanner.source.encoding))
    return union([lines_of(files, encoding) for encoding, files in groups.items()])


def lines_in(source: Source, file: File) -> Iterator[str]:
    return charsets.lines(file.location, charsets.of_file(file.location, source.encoding))


def matches(text: str, pattern: str) -> str:
    whole = rf"\A(?:{pattern})\z"
    return f"{text} RLIKE {sql.literal(whole)}"


def pair_ids(text: str) -> str:
    return numbers(text, "(?<![0-9])[0-9]++(?=:)", "BIGINT")


def pair_values(text: str) -> str:
    return numbers(text, "(?<=[0-9]:)[^ \t]++", "DOUBLE")


def numbers(text: str, pattern: str, kind: str) -> str:
    return f"CAST(regexp_extract_all({text}, {sql.literal(pattern)}, 0) AS ARRAY<{kind}>)"
