"""One canonical text for each value, and its hash. `encode/values.py` says the same in Spark SQL."""

import math
import re
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

WHOLE_WITH_POINT = r"^(-?[0-9]+)\.0$"
FIXED_POINT_RANGE = (1e-9, 2.0**63)  # outside it, floats are written with an exponent
FIXED_POINT_PLACES, EXPONENT_PLACES = 18, 14

_ROUNDING = Context(prec=60, rounding=ROUND_HALF_UP)  # as Java's formatter rounds


def value_text(value: Any) -> str | None:
    """3, 3.0 and "3" agree; "007" and "7" do not. NaN is missing."""
    if value is None or isinstance(value, str):
        return value and re.sub(WHOLE_WITH_POINT.replace("$", r"\Z"), r"\1", value)
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating):
        return _float_text(value)
    if isinstance(value, Decimal):
        return _trimmed(f"{value:f}")
    if isinstance(value, datetime):
        wall = value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
        return _trimmed(wall.isoformat(" ", "microseconds"))
    if isinstance(value, date):
        return value.isoformat()
    return value.hex().upper() if isinstance(value, bytes) else str(value)


def text(values: pa.Array) -> pa.Array:
    kind = values.type
    if pa.types.is_dictionary(kind):
        return text(values.dictionary_decode())
    if is_text(kind):
        values = values.cast(pa.string())
        if not pc.any(pc.ends_with(values, ".0")).as_py():
            return values
        return pc.replace_substring_regex(values, WHOLE_WITH_POINT, r"\1")
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return values.cast(pa.string())
    if pa.types.is_float32(kind):
        return map_distinct(values, lambda value: _float_text(np.float32(value)), pa.string())
    return map_distinct(values, value_text, pa.string())


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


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


def keys(texts: pa.Array) -> pa.Array:
    """XXH64 with seed 0 of each text, signed as Spark has it."""
    encoded = texts.cast(pa.binary()).dictionary_encode()
    distinct = encoded.dictionary.to_numpy(zero_copy_only=False)
    hashes = np.fromiter(map(xxhash.xxh64_intdigest, distinct), np.uint64, len(distinct))
    return pa.array(hashes.view(np.int64)).take(encoded.indices)


def map_distinct(values: pa.Array, function: Callable[[Any], Any], kind: pa.DataType) -> pa.Array:
    """Calls Python once for each distinct value."""
    encoded = values.dictionary_encode()
    return pa.array(list(map(function, encoded.dictionary.to_pylist())), kind).take(encoded.indices)


def _float_text(value: float | np.floating) -> str | None:
    if not math.isfinite(value):
        return None if math.isnan(value) else str(float(value))
    smallest, largest = FIXED_POINT_RANGE
    if value == int(value) and abs(float(value)) < largest:
        return str(int(value))
    shortest = Decimal(str(value))
    if smallest <= abs(float(shortest)) < largest:
        return _trimmed(f"{_ROUNDING.quantize(shortest, Decimal(1).scaleb(-FIXED_POINT_PLACES)):f}")
    # A float32 this far out is printed exactly, since Java's shortest form of it is not always the shortest.
    rounded = Context(prec=EXPONENT_PLACES + 1, rounding=ROUND_HALF_UP).plus(Decimal(repr(float(value))))
    mantissa, _, exponent = f"{rounded:.{EXPONENT_PLACES}e}".partition("e")
    return f"{mantissa}e{int(exponent):+03d}"


def _trimmed(number: str) -> str:
    return number.rstrip("0").removesuffix(".") if "." in number else number
