"""Values as numbers and as ids. `encode/values.py` says the same in Spark SQL."""

import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.errors import DataError
from sparkwide.values.text import text

MISSING_MARKS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "\\n")  # in lower case
NUMBER = r"(?i)^[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)$"
WHOLE = r"^[+-]?[0-9]{1,18}$"


def numbers(values: pa.Array, column: str) -> pa.Array:
    """Doubles, with NaN as missing."""
    kind = values.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        doubles = values.cast(pa.float64(), safe=False)
        return pc.if_else(pc.is_nan(doubles), None, doubles)
    return _parsed(values, NUMBER, pa.float64(), f"Column {column!r} must hold numbers")


def whole_numbers(values: pa.Array, column: str) -> pa.Array:
    if pa.types.is_signed_integer(values.type):
        return values.cast(pa.int64())
    return _parsed(values, WHOLE, pa.int64(), f"Column {column!r} must hold whole numbers")


def without_missing_marks(texts: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim(texts, " ")
    return pc.if_else(pc.is_in(pc.utf8_lower(trimmed), pa.array(MISSING_MARKS)), None, trimmed)


def _parsed(values: pa.Array, pattern: str, kind: pa.DataType, rule: str) -> pa.Array:
    texts = without_missing_marks(text(values))
    if len(wrong := texts.filter(pc.invert(pc.match_substring_regex(texts, pattern)))):
        raise DataError(f"{rule}, but has {wrong[0].as_py()!r:.80}.")
    return pc.utf8_ltrim(texts, "+").cast(kind)
