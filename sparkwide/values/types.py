"""Arrow has many types for one kind of value. Readers and `predict` bring them down to those that Spark has too."""

import pyarrow as pa
import pyarrow.compute as pc


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type in which `plain` gives values of this one."""
    return plain(pa.nulls(0, kind)).type


def plain(values: pa.Array) -> pa.Array:
    """The same values, as Spark would hand them to a task."""
    kind, types = values.type, pa.types
    if isinstance(kind, pa.UuidType):
        return pa.array([value and str(value) for value in values.to_pylist()], pa.string())
    if isinstance(kind, pa.BaseExtensionType):
        return plain(values.cast(pa.bool_()) if isinstance(kind, pa.Bool8Type) else values.storage)
    if types.is_dictionary(kind):
        return plain(values.dictionary).take(values.indices)
    if types.is_run_end_encoded(kind):
        return plain(pc.run_end_decode(values))
    if types.is_map(kind):
        return values
    if types.is_struct(kind):
        return pa.StructArray.from_arrays(list(map(plain, values.flatten())), kind.names, mask=values.is_null())
    if types.is_nested(kind) and hasattr(kind, "value_type"):
        ends = pc.cumulative_sum(pc.list_value_length(values).fill_null(0)).cast(pa.int32())
        offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
        return pa.ListArray.from_arrays(offsets, plain(values.flatten()), mask=values.is_null())
    if types.is_timestamp(kind):
        return values.cast(pa.timestamp("us", kind.tz and "UTC"), safe=False)
    if types.is_duration(kind):
        return values.cast(pa.duration("us"), safe=False)
    if types.is_time(kind):
        return pa.array([x and x.isoformat() for x in values.cast(pa.time64("us"), safe=False).to_pylist()], "string")
    if types.is_decimal(kind):
        fits = kind.precision <= _DECIMAL_DIGITS and 0 <= kind.scale <= kind.precision
        if fits:
            return values.cast(pa.decimal128(kind.precision, kind.scale))
        return pa.array([None if x is None else _trimmed(f"{x:f}") for x in values.to_pylist()], pa.string())
    if types.is_fixed_size_binary(kind):
        return values.cast(pa.binary())
    return values.cast(_PLAIN[kind]) if kind in _PLAIN else values


def _trimmed(number: str) -> str:
    return number.rstrip("0").removesuffix(".") if "." in number else number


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
