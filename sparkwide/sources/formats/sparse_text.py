"""What LibSVM and Paddle lines share. The patterns mean the same in Python and in Java."""

from pyspark.sql import DataFrame

from sparkwide.sources.formats import content
from sparkwide.sources.formats.scan import Scanner, text_schema
from sparkwide.spark import sql

LINE = "_sparkwide_line"
HEAD = 64 << 10


def _at_most(limit: int) -> str:
    """Matches the whole numbers up to `limit`, so that no cast can overflow, with ANSI mode or without."""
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
    """Any number of tokens. It never backtracks, or Java would run out of stack on a long line."""
    return f"(?:{token}(?![^ \\t])[{spaces}]*+)*+"


def scan_lines(scanner: Scanner) -> DataFrame:
    content.for_each(scanner.files, lambda file: content.head(file.location, 512))  # refuses packed files
    return scanner.scan(scanner.files, "text", {}, text_schema([LINE]))


def matches(text: str, pattern: str) -> str:
    whole = rf"\A(?:{pattern})\z"
    return f"{text} RLIKE {sql.literal(whole)}"


def pair_ids(text: str) -> str:
    return numbers(text, "(?<![0-9])[0-9]++(?=:)", "BIGINT")


def pair_values(text: str) -> str:
    return numbers(text, "(?<=[0-9]:)[^ \t]++", "DOUBLE")


def numbers(text: str, pattern: str, kind: str) -> str:
    return f"CAST(regexp_extract_all({text}, {sql.literal(pattern)}, 0) AS ARRAY<{kind}>)"
