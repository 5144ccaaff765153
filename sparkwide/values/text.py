"""Gives a value one text, whatever type it arrives in, and hashes that text.

There are two sets of rules:

- The literal text changes as little as it can. 3, 3.0, "3" and "3.0" agree, but true stays true. It serves wherever
  the text goes back to the user, as a class or a slice does.
- The canonical text also makes a value agree with what a CSV file has for it: true with "True" and 1, 0.5 with "0.50",
  a time with its ISO 8601 form, a date with its midnight, bytes with their UTF-8, and a float32 with the float64 that
  it was widened to. It decides a category's id.

Under both, "007" is not 7.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.core.hashing import xxh64

_WHOLE_WITH_POINT = r"-?[0-9]+\.0"
_BOOLEAN = r"(?i:true|false)"
_FRACTION = r"-?[0-9]{1,40}(?:\.[0-9]{1,40}|(?:\.[0-9]{1,40})?[eE][+-][0-9]{1,3})"  # 12e34 may be a hexadecimal id
_TIME = r"[0-9]{4}-[0-9]{2}-[0-9]{2}[ T][0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?(?:Z|[+-][0-9]{2}:?[0-9]{2})?"
_REWRITTEN = f"{_BOOLEAN}|{_FRACTION}|{_TIME}"
_ENDS_IN_ZEROS = r"-?[0-9]+\.[0-9]*[1-9]0+"
_TELLTALES = b".-+uUlL"  # Every text that is rewritten has one of these characters.
_FIXED_POINT_RANGE = (1e-9, 2.0**63)  # Outside this range, floats are written with an exponent.
_FIXED_POINT_PLACES, _EXPONENT_PLACES = 18, 14


def literal_text(value: Any) -> str | None:
    """Returns a value's literal text, or None if it is missing or NaN."""
    if value is None:
        return None
    if isinstance(value, str):
        return value.removesuffix(".0") if re.fullmatch(_WHOLE_WITH_POINT, value) else value
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating):
        return _float_text(value)
    if isinstance(value, Decimal):
        return _trimmed(f"{value:f}")
    if isinstance(value, datetime):
        return _trimmed(_in_utc(value).isoformat(" ", "microseconds"))
    if isinstance(value, bytes):
        return value.hex().upper()
    return value.isoformat() if isinstance(value, date) else str(value)


def canonical_text(value: Any, *, keeps_zeros: bool = False) -> str | None:
    """Returns a value's canonical text, or None if it is missing or NaN.

    With `keeps_zeros`, the trailing zeros of a fraction that arrives as text count, so that "2.1" and "2.10" differ.
    """
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            value = value.decode()
    if isinstance(value, str):
        is_kept = keeps_zeros and re.fullmatch(_ENDS_IN_ZEROS, value)
        return _rewritten(value) if re.fullmatch(_REWRITTEN, value) and not is_kept else value
    if isinstance(value, bool | np.bool_):
        return str(int(value))
    if isinstance(value, float | np.floating):
        return _float_text(_narrowed(float(value)))
    if isinstance(value, Decimal):
        return canonical_text(f"{value:f}")
    if isinstance(value, datetime) and _in_utc(value).time() == time.min:
        return _in_utc(value).date().isoformat()
    return literal_text(value)


def literal_texts(values: pa.Array) -> pa.Array:
    """Returns each value's `literal_text`. It calls Python for many kinds of value, so pass distinct ones."""
    return _texts(values, literal_text, _WHOLE_WITH_POINT)


def canonical_texts(values: pa.Array, *, keeps_zeros: bool = False) -> pa.Array:
    """Returns each value's `canonical_text`. It calls Python for many kinds of value, so pass distinct ones."""
    return _texts(values, partial(canonical_text, keeps_zeros=keeps_zeros), _REWRITTEN)


def _texts(values: pa.Array, text_of: Callable[[Any], str | None], rewritten: str) -> pa.Array:
    """Applies `text_of` to each value. It changes only strings that match `rewritten`, so all others skip Python."""
    kind = values.type
    if pa.types.is_integer(kind) or pa.types.is_null(kind):
        return values.cast(pa.string())
    if pa.types.is_string(kind):
        content = (values.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
        if not any(byte in content for byte in _TELLTALES):
            return values
        is_odd = pc.match_substring_regex(values, f"^(?:{rewritten})$").fill_null(False)
        texts = list(map(text_of, values.filter(is_odd).to_pylist()))
        return pc.replace_with_mask(values, is_odd, pa.array(texts, pa.string())) if texts else values
    each = values.to_numpy(zero_copy_only=False) if pa.types.is_floating(kind) else values.to_pylist()
    return pa.array(map(text_of, each), pa.string())


def composed(texts: pa.Array) -> pa.Array:
    """Returns the texts in Unicode's NFC, where an accent is the same whether typed with its letter or after it."""
    if (texts.buffers()[2] or pa.py_buffer(b"")).to_pybytes().isascii():
        return texts
    is_utf8 = pc.match_substring_regex(texts, r"(?s)^.*$").fill_null(False)  # Spark allows invalid UTF-8 in a string.
    is_accented = pc.and_(is_utf8, pc.invert(pc.string_is_ascii(texts))).fill_null(False)
    return pc.replace_with_mask(texts, is_accented, _in_form("NFC", texts.filter(is_accented)))


def _in_form(form: Literal["NFC", "NFKC"], texts: pa.Array) -> pa.Array:
    # pyarrow has a kernel for this, but in its older versions that leaves an accent apart from its letter.
    return pa.array([text and unicodedata.normalize(form, text) for text in texts.to_pylist()], texts.type)


def normalized(texts: pa.Array) -> pa.Array:
    """Normalizes letter case, spaces and Unicode forms, so that `Oslo` and `oslo ` become the same text."""
    spaced = pc.replace_substring_regex(_in_form("NFKC", texts), r"[\s\p{Z}]+", " ")
    visible = pc.utf8_trim(pc.replace_substring_regex(spaced, r"[\x{200b}\x{feff}\x{ad}]", ""), " ")
    return pa.array([word and word.casefold() for word in visible.to_pylist()], pa.string())


def hashes(texts: pa.Array, seed: int = 0) -> pa.Array:
    """Returns the XXH64 of each text's UTF-8, as int64."""
    missing = texts.is_null().to_numpy(zero_copy_only=False) if texts.null_count else None
    return pa.array(xxh64(texts, seed), mask=missing)


def cross_text(members: Sequence[pa.Array]) -> pa.Array:
    """Joins the members of a feature cross into one text per row.

    Each member is prefixed with its length, or is `-` if missing, so that no two combinations give the same text.
    """
    parts = [
        pc.binary_join_element_wise(pc.utf8_length(member).cast(pa.string()), member, ":").fill_null("-")
        for member in members
    ]
    return pc.binary_join_element_wise(*parts, "")


def cross_members(crossed: str) -> list[str | None]:
    """Undoes `cross_text`."""
    members: list[str | None] = []
    while crossed:
        if crossed[0] == "-":
            members.append(None)
            crossed = crossed[1:]
        else:
            length, _, rest = crossed.partition(":")
            members.append(rest[: int(length)])
            crossed = rest[int(length) :]
    return members


def _rewritten(written: str) -> str | None:
    if written.isalpha():
        return canonical_text(written.lower() == "true")
    if ":" in written:
        with suppress(ValueError, OverflowError):
            return canonical_text(datetime.fromisoformat(written))
        return written
    if re.match(r"-?0[0-9]", written):  # This is a code, so its zeros count.
        return written.removesuffix(".0")
    exact, nearest = Decimal(written), float(written)
    is_a_float = Decimal(repr(nearest)) == exact and (abs(nearest) < 2**53 or "e" in written.lower())
    return canonical_text(nearest) if is_a_float else _trimmed(f"{exact:f}")


def _in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def _narrowed(value: float) -> float | np.float32:
    return np.float32(value) if abs(value) < 2**24 and float(np.float32(value)) == value else value


def _float_text(value: float | np.floating) -> str | None:
    if not math.isfinite(value):
        return None if math.isnan(value) else str(float(value))
    smallest, largest = _FIXED_POINT_RANGE
    if value == int(value) and abs(float(value)) < largest:
        return str(int(value))
    shortest = Decimal(str(value))
    if smallest <= abs(float(shortest)) < largest:
        places = Decimal(1).scaleb(-_FIXED_POINT_PLACES)
        return _trimmed(f"{Context(prec=60, rounding=ROUND_HALF_UP).quantize(shortest, places):f}")
    rounded = Context(prec=_EXPONENT_PLACES + 1, rounding=ROUND_HALF_UP).plus(Decimal(repr(float(value))))
    mantissa, _, exponent = f"{rounded:.{_EXPONENT_PLACES}e}".partition("e")
    return f"{mantissa}e{int(exponent):+03d}"


def _trimmed(number: str) -> str:
    return number.rstrip("0").removesuffix(".") if "." in number else number
