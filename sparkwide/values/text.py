"""One canonical text for each value, whatever type it arrives in, and that text's hash.

The rules have a version, which an encoder records, since its ids depend on them:

1. 3, 3.0, "3" and "3.0" agree, and "007" is not 7. A boolean is true or false; bytes are hexadecimal.
2. Besides, a value agrees with the text that a CSV file has for it: true, "True" and 1; 0.5 and "0.50"; a time and
   its ISO 8601 form; a date and its midnight. Bytes that are UTF-8 agree with their text, and a float32 with the
   float64 that it was widened to.

In a column that was text in training, the zeros at the end of a fraction count, so that "2.1" and "2.10" differ.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

VERSION = 2
_WHOLE_WITH_POINT = r"-?[0-9]+\.0"
_BOOLEAN = r"(?i:true|false)"
_FRACTION = r"-?[0-9]{1,40}(?:\.[0-9]{1,40}|(?:\.[0-9]{1,40})?[eE][+-][0-9]{1,3})"  # 12e34 may be a hexadecimal id
_TIME = r"[0-9]{4}-[0-9]{2}-[0-9]{2}[ T][0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]+)?)?(?:Z|[+-][0-9]{2}:?[0-9]{2})?"
_REWRITTEN = {1: _WHOLE_WITH_POINT, 2: f"{_BOOLEAN}|{_FRACTION}|{_TIME}"}
_ENDS_IN_ZEROS = r"-?[0-9]+\.[0-9]*[1-9]0+"
_TELLTALES = b".-+uUlL"  # whatever is rewritten has one of these
_FIXED_POINT_RANGE = (1e-9, 2.0**63)  # outside it, floats are written with an exponent
_FIXED_POINT_PLACES, _EXPONENT_PLACES = 18, 14


def value_text(value: Any, version: int = 1, *, keeps_zeros: bool = False) -> str | None:
    """None for a missing value, which NaN is too."""
    if value is None:
        return None
    if isinstance(value, str):
        if keeps_zeros and re.fullmatch(_ENDS_IN_ZEROS, value):
            return value
        return _rewritten(value, version) if re.fullmatch(_REWRITTEN[version], value) else value
    if isinstance(value, bool | np.bool_):
        return str(value).lower() if version == 1 else str(int(value))
    if isinstance(value, float | np.floating):
        return _float_text(value if version == 1 else _narrowed(float(value)))
    if isinstance(value, Decimal):
        return _trimmed(f"{value:f}") if version == 1 else value_text(f"{value:f}", version)
    if isinstance(value, datetime):
        wall = value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
        is_date = version > 1 and wall.time() == time.min
        return wall.date().isoformat() if is_date else _trimmed(wall.isoformat(" ", "microseconds"))
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            if version > 1:
                return value_text(value.decode(), version, keeps_zeros=keeps_zeros)
        return value.hex().upper()
    return value.isoformat() if isinstance(value, date) else str(value)


def text(values: pa.Array, version: int = 1, *, keeps_zeros: bool = False) -> pa.Array:
    """`value_text` of each. It calls Python for many kinds of value, so give it distinct ones."""
    kind = values.type
    if pa.types.is_integer(kind) or pa.types.is_null(kind):
        return values.cast(pa.string())
    if pa.types.is_string(kind):
        content = (values.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
        if not any(byte in content for byte in _TELLTALES):
            return values
        odd = pc.match_substring_regex(values, f"^(?:{_REWRITTEN[version]})$").fill_null(False)
        rewritten = [value_text(value, version, keeps_zeros=keeps_zeros) for value in values.filter(odd).to_pylist()]
        return pc.replace_with_mask(values, odd, pa.array(rewritten, pa.string())) if rewritten else values
    each = values.to_numpy(zero_copy_only=False) if pa.types.is_floating(kind) else values.to_pylist()
    return pa.array([value_text(value, version, keeps_zeros=keeps_zeros) for value in each], pa.string())


def normalized(texts: pa.Array) -> pa.Array:
    """One spelling for Oslo, `oslo ` and their other Unicode forms."""
    spaced = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKC"), r"[\s\p{Z}]+", " ")
    visible = pc.utf8_trim(pc.replace_substring_regex(spaced, r"[\x{200b}\x{feff}\x{ad}]", ""), " ")
    return pa.array([word and word.casefold() for word in visible.to_pylist()], pa.string())


def hashes(texts: pa.Array, seed: int = 0) -> pa.Array:
    """XXH64 of each text's UTF-8, as int64. It calls Python for each, so give it distinct ones."""
    each = (texts.fill_null("") if texts.null_count else texts).view(pa.binary()).to_numpy(zero_copy_only=False)
    digests = (xxhash.xxh64_intdigest(x, seed) for x in each) if seed else map(xxhash.xxh64_intdigest, each)
    missing = texts.is_null().to_numpy(zero_copy_only=False) if texts.null_count else None
    return pa.array(np.fromiter(digests, np.uint64, len(each)).view(np.int64), mask=missing)


def keys(texts: pa.Array, seed: int = 0) -> pa.Array:
    """`hashes` of texts that may recur."""
    encoded = texts.dictionary_encode()
    return hashes(encoded.dictionary, seed).take(encoded.indices)


def cross_text(members: Sequence[pa.Array]) -> pa.Array:
    """Each member behind its length, or `-` if missing, so that no two combinations agree."""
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


def _rewritten(written: str, version: int) -> str | None:
    if version == 1:
        return written.removesuffix(".0")
    if written.isalpha():
        return value_text(written.lower() == "true", version)
    if ":" in written:
        with suppress(ValueError, OverflowError):
            return value_text(datetime.fromisoformat(written), version)
        return written
    if re.match(r"-?0[0-9]", written):  # a code, whose zeros count
        return written.removesuffix(".0")
    exact, nearest = Decimal(written), float(written)
    is_a_float = Decimal(repr(nearest)) == exact and (abs(nearest) < 2**53 or "e" in written.lower())
    return value_text(nearest, version) if is_a_float else _trimmed(f"{exact:f}")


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
