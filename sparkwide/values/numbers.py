"""Parses text as numbers."""

import re
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

MISSING_MARKS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "\\n")  # These are compared in lower case.
NUMBER = r"(?i)^[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)$"
WHOLE = r"^[+-]?[0-9]{1,18}$"
_GROUP_MARKS = " '’\u00a0\u202f"


def without_missing_marks(texts: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(texts)
    return pc.if_else(pc.is_in(pc.utf8_lower(trimmed), pa.array(MISSING_MARKS)), None, trimmed)


def parse_numbers(texts: pa.Array, symbols: Sequence[str] = (), decimal: str | None = None) -> pa.Array:
    """Parses texts as doubles, with null for a text that is not a number. "true" is 1, and "false" is 0.

    An amount such as `-$1,234.50` or `(12 kg)` is a number once its `symbols` or its `decimal` mark are named.
    Parentheses make it negative.
    """
    with suppress(pa.ArrowInvalid):  # Most columns are clean, and a plain cast is ten times as fast.
        if decimal != "," and not pc.any(pc.is_nan(clean := texts.cast(pa.float64()))).as_py():
            return clean
    lower = pc.utf8_lower(pc.utf8_trim_whitespace(texts))
    plain = pc.replace_substring_regex(pc.replace_substring_regex(lower, "^true$", "1"), "^false$", "0")
    numbers = _where_it_matches(plain, NUMBER, pa.float64())
    return pc.coalesce(_amounts(lower, symbols, decimal or "."), numbers) if symbols or decimal else numbers


def parse_whole_numbers(texts: pa.Array) -> pa.Array:
    """Parses canonical texts as int64, with null for a text that is not a whole number of at most 18 digits."""
    return _where_it_matches(pc.utf8_trim_whitespace(texts), WHOLE, pa.int64())


def _amounts(texts: pa.Array, symbols: Sequence[str], decimal: str) -> pa.Array:
    symbol = "|".join(re.escape(symbol.lower()) for symbol in sorted(symbols, key=len, reverse=True))
    bare = pc.replace_substring_regex(texts, rf"[\s\p{{Z}}]*({symbol})[\s\p{{Z}}]*", "") if symbols else texts
    signed = pc.replace_substring_regex(pc.replace_substring(bare, "−", "-"), r"^\((.*)\)$", r"-\1")
    marks = _GROUP_MARKS + ",."[decimal == ","]
    grouped = pc.match_substring_regex(
        signed, f"^[+-]?([0-9]{{1,3}}([{marks}][0-9]{{3}})+|[0-9]*)([{decimal}][0-9]+)?$"
    )
    plain = pc.replace_substring(pc.replace_substring_regex(signed, f"[{marks}]", ""), decimal, ".")
    return _where_it_matches(pc.if_else(grouped, plain, None), NUMBER, pa.float64())


def _where_it_matches(texts: pa.Array, pattern: str, kind: pa.DataType) -> pa.Array:
    return pc.utf8_ltrim(pc.if_else(pc.match_substring_regex(texts, pattern), texts, None), "+").cast(kind)
