"""Turns Examples into Arrow columns, a column for each feature."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from sparkwide.sources.formats.rows import PROBLEM
from sparkwide.sources.formats.tfrecord.example import example_type

_ALWAYS_LISTS = ("ids", "values")
_TYPES = {"int64_list": pa.int64(), "float_list": pa.float32(), "bytes_list": pa.string()}
_BATCH_ROWS = 4096
_BATCH_BYTES = 16 << 20


class Shape(NamedTuple):
    """One way in which a feature occurs in the records, with its kind of list and whether it has a single value."""

    feature: str
    kind: str | None
    single: bool


def shapes_in(records: Iterable[bytes]) -> set[Shape]:
    seen = set()
    for record in records:
        for name, feature in (_features(record) or {}).items():
            kind = feature.WhichOneof("kind")
            seen.add((name, kind, kind is None or len(getattr(feature, kind).value) == 1))
    return {Shape(*shape) for shape in seen}


def schema_of(shapes: Iterable[Shape]) -> pa.Schema:
    """Returns a schema with a column for each feature.

    A feature that always has one value is a scalar, except for `ids` and `values`. One of mixed kinds is text.
    """
    by_feature = defaultdict(list)
    for shape in shapes:
        by_feature[shape.feature].append(shape)
    fields = []
    for name, own in sorted(by_feature.items()):
        kinds = {shape.kind for shape in own if shape.kind}
        value = _TYPES[kinds.pop()] if len(kinds) == 1 else pa.string()
        scalar = name not in _ALWAYS_LISTS and all(shape.single for shape in own)
        fields.append((name, value if scalar else pa.list_(value)))
    return pa.schema(fields)


def batches(records: Iterable[bytes], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Parses the records into batches that have the columns of `schema`, then PROBLEM."""
    pending, size = [], 0
    for record in records:
        pending.append(record)
        size += len(record)
        if len(pending) == _BATCH_ROWS or size > _BATCH_BYTES:
            yield _batch(pending, schema)
            pending, size = [], 0
    if pending:
        yield _batch(pending, schema)


def _batch(records: Sequence[bytes], schema: pa.Schema) -> pa.RecordBatch:
    rows: dict[str, list[Any]] = {name: [None] * len(records) for name in schema.names}
    problems: list[str | None] = [None] * len(records)
    for row, record in enumerate(records):
        if (features := _features(record)) is None:
            problems[row] = "is not a tf.train.Example"
            continue
        for name, feature in features.items():
            if kind := feature.WhichOneof("kind"):
                rows[name][row] = getattr(feature, kind).value[:]
    columns = {field.name: _column(rows[field.name], field.type) for field in schema}
    return pa.record_batch(columns | {PROBLEM: pa.array(problems, pa.string())})


def _column(rows: list[Any], kind: pa.DataType) -> pa.Array:
    if kind in (pa.string(), pa.list_(pa.string())):
        rows = [values and [_text(value) for value in values] for values in rows]
    return pa.array(rows if pa.types.is_list(kind) else [values and values[0] for values in rows], kind)


def _text(value: bytes | int | float) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")  # Escaping keeps binary ids distinct.
    return str(int(value) if isinstance(value, int) or value.is_integer() else np.float32(value))


def _features(record: bytes) -> Any:
    try:
        return example_type().FromString(record).features.feature
    except DecodeError:
        return None
