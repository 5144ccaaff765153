"""Converts Arrow's many types for each kind of value to the few that Spark has too, for the readers and `predict`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

_DECIMAL_DIGITS = 38
_PLAIN = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
    pa.large_string(): pa.string(),
    pa.string_view(): pa.string(),
    pa.large_binary(): pa.binary(),
    pa.binary_view(): pa.binary(),
}


def is_number(kind: pa.DataType) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Returns the type to which `plain` converts values of this type."""
    if isinstance(kind, pa.UuidType):
        return pa.string()
    if isinstance(kind, pa.BaseExtensionType):
        return pa.bool_() if isinstance(kind, pa.Bool8Type) else plain_type(kind.storage_type)
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return plain_type(kind.value_type)
    if types.is_map(kind):
        return pa.map_(plain_type(kind.key_type), plain_type(kind.item_type))
    if types.is_struct(kind):
        return pa.struct([(field.name, plain_type(field.type)) for field in kind])
    if hasattr(kind, "value_type"):  # This matches all five of Arrow's list types.
        return pa.list_(plain_type(kind.value_type))
    if types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if types.is_duration(kind):
        return pa.int64()
    if types.is_decimal(kind):
        fits = 0 <= kind.scale <= kind.precision <= _DECIMAL_DIGITS
        return pa.decimal128(kind.precision, kind.scale) if fits else pa.string()
    if types.is_time(kind) or types.is_interval(kind) or types.is_union(kind):
        return pa.string()
    return pa.binary() if types.is_fixed_size_binary(kind) else _PLAIN.get(kind, kind)


def plain(values: pa.Array) -> pa.Array:
    """Returns the same values in a type that Spark has too.

    Timestamps are cut to microseconds, and one with no time zone stays without. A duration becomes its nanoseconds.
    What Spark has no type for (a UUID, a time of day, a decimal of over 38 digits) becomes text.
    """
    kind, wanted = values.type, plain_type(values.type)
    if kind == wanted:
        return values
    if isinstance(values, pa.ChunkedArray):
        return pa.chunked_array(map(plain, values.chunks), wanted)
    if isinstance(kind, pa.BaseExtensionType) and not isinstance(kind, pa.UuidType):
        return plain(values.storage).cast(wanted)
    if types.is_dictionary(kind):
        return plain(values.dictionary).take(values.indices)
    if types.is_run_end_encoded(kind):
        return plain(pc.run_end_decode(values))
    if types.is_map(kind):
        # The offsets are copied, since Arrow accepts no null mask with a slice.
        offsets = pa.concat_arrays([values.offsets])
        return pa.MapArray.from_arrays(offsets, plain(values.keys), plain(values.items), mask=values.is_null())
    if types.is_struct(kind):
        return pa.StructArray.from_arrays(list(map(plain, values.flatten())), kind.names, mask=values.is_null())
    if types.is_list(wanted):
        return with_items(values, plain(values.flatten()))
    if types.is_duration(kind):
        values = values.cast(pa.duration("ns"), safe=False)
    elif types.is_time(kind):
        values = values.cast(pa.time64("us"), safe=False)
    elif types.is_decimal(kind) and wanted == pa.string():
        return pa.array([None if x is None else _trimmed(f"{x:f}") for x in values.to_pylist()], wanted)
    if wanted == pa.string() and values.type not in (pa.large_string(), pa.string_view()):
        return pa.array([None if x is None else str(x) for x in values.to_pylist()], wanted)
    return values.cast(wanted, safe=not types.is_timestamp(kind))


def with_items(lists: pa.Array, items: pa.Array) -> pa.Array:
    """Returns lists of the same lengths as `lists`, filled with `items`."""
    offsets = np.append(0, pc.list_value_length(lists).fill_null(0).to_numpy().cumsum())
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items, mask=lists.is_null())


def _trimmed(number: str) -> str:
    return number.rstrip("0").removesuffix(".") if "." in number else number
