"""Converts raw rows from Python programs into Arrow columns. What a value means never depends on the other rows."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.resolve import find_column
from sparkwide.errors import DataError, JobError
from sparkwide.values.checks import Checks
from sparkwide.values.column import Columns
from sparkwide.values.lists import lists_of
from sparkwide.values.text import canonical_text, literal_text
from sparkwide.values.types import plain_type

_BAG = list | tuple | np.ndarray | set | frozenset
_TYPES = {str: pa.string(), int: pa.int64()}  # Arrow is slower to infer a type than to convert a few values.


def raw_columns(encoder: Encoder, rows: Any) -> Columns:
    """Returns the columns of `rows` that the model reads.

    `rows` is a pandas DataFrame, an Arrow table or batch, a list of dicts, or one row as a dict or a Series.
    """
    if isinstance(rows, Mapping) or (hasattr(rows, "iloc") and rows.ndim == 1):
        rows = [dict(rows.items())]
    if isinstance(rows, pa.Table | pa.RecordBatch):
        arrays = {
            x: _of_arrow(rows[_spelled(encoder, x, rows.schema.names)], x, encoder) for x in encoder.scoring_columns
        }
    elif hasattr(rows, "iloc"):
        rows = rows.reset_index([x for x in rows.index.names if x is not None and x not in rows.columns])
        names = {str(name): name for name in rows.columns}
        arrays = {
            x: _of_series(rows[names[_spelled(encoder, x, list(names))]], x, encoder) for x in encoder.scoring_columns
        }
    elif isinstance(rows, Sequence) and all(isinstance(row, Mapping) for row in rows):
        arrays = _of_records(encoder, rows)
    else:
        raise DataError(
            f"Rows must be a pandas DataFrame, an Arrow table or a list of dicts, not {type(rows).__name__}."
        )
    return encoder.read(arrays, Checks(len(rows)))


def _of_records(encoder: Encoder, rows: Sequence[Mapping[Any, Any]]) -> dict[str, pa.Array]:
    """Converts a list of dicts into an Arrow array for each column that the model reads.

    An absent key is a missing value, as in JSON, unless the training data makes it far likelier that it was renamed.
    """
    keys = list(dict.fromkeys(chain.from_iterable(rows)))
    spellings = defaultdict(list)
    for key in keys:
        spellings[str(key).lower()].append(key)
    known = {wanted: spellings[wanted.lower()] for wanted in encoder.scoring_columns}
    has_unread_keys = sum(map(len, known.values())) < len(keys)
    for wanted in (wanted for wanted in known if rows and not known[wanted]):
        if wanted in encoder.derive or not any(known.values()):
            _spelled(encoder, wanted, list(map(str, keys)))
        encoder.spelling_of(wanted).refuse_if_absent(wanted, len(rows), has_unread_keys=has_unread_keys)
        warnings.warn(f"No row has the key {wanted!r}, so it counts as missing.", stacklevel=5)

    def values(wanted: str, own: list[Any]) -> list[Any]:
        if len(own) == 1:
            return [row.get(own[0]) for row in rows]
        return [next((row[key] for key in (wanted, *own) if key in row), None) for row in rows]

    return {wanted: array_of(values(wanted, own), wanted, encoder) for wanted, own in known.items()}


def _spelled(encoder: Encoder, wanted: str, names: list[str]) -> str:
    try:
        return find_column(wanted, names, "predict")
    except JobError as error:
        if wanted in encoder.derive:
            raise DataError(
                f"The rows lack the derived column {wanted!r} = {encoder.derive[wanted]}. "
                "That is Spark SQL, so supply the column yourself, or use transform()."
            ) from None
        raise DataError(str(error)) from None


def _of_series(series: Any, column: str, encoder: Encoder) -> pa.Array:
    """Converts a pandas Series to Arrow. Types that Arrow lacks, such as sparse or mixed ones, go value by value."""
    if series.ndim > 1:
        raise DataError(f"The rows have two columns {column!r}. Drop one.")
    is_typed = hasattr(series.dtype, "pyarrow_dtype") or (
        series.dtype.kind in "biufMm" and not hasattr(series, "sparse")
    )
    marks = encoder.spelling_of(column).pandas_missing
    if is_typed and not marks:
        return _of_arrow(pa.array(series, from_pandas=True), column, encoder)
    values = series.astype(object).tolist()
    if marks and not any(isinstance(x, str) and x in marks for x in values):  # The reader made them NaN.
        values = [_swallowed(column, encoder) if x is not None and _is_missing(x) else x for x in values]
    return array_of(values, column, encoder)


def _of_arrow(values: pa.Array | pa.ChunkedArray, column: str, encoder: Encoder) -> pa.Array:
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    if values.null_count and encoder.spelling_of(column).pandas_missing and plain_type(values.type) != pa.string():
        return array_of([_swallowed(column, encoder) if x is None else x for x in values.to_pylist()], column, encoder)
    return values


def _swallowed(column: str, encoder: Encoder) -> str:
    """Returns the category, such as "NA", that a CSV reader has mistaken for a missing value."""
    spelling = encoder.spelling_of(column)
    if spelling.missing_rate or len(spelling.pandas_missing) > 1:
        raise DataError(
            f"Column {column!r} has gaps that may stand for the text {spelling.pandas_missing[0]!r}, which was a "
            "category of its own in training. Read the file with keep_default_na=False and dtype=str, or train with "
            "that text in input.missing."
        )
    return spelling.pandas_missing[0]


def array_of(values: list[Any], column: str, encoder: Encoder) -> pa.Array:
    """Converts a list of Python values into an Arrow array.

    Arrow would coerce values of mixed types to one type, so those become text, which keeps the meaning of each.
    """
    kinds = set(map(type, values)) - {type(None)}
    if not kinds:
        return pa.nulls(len(values))
    if kinds - {str, int, bool}:
        values = [x.toArray() if hasattr(x, "toArray") else x for x in values]  # MLlib's vectors have toArray.
        values = [None if _is_missing(value) else value for value in values]
        kinds = {(type(x), bool(getattr(x, "tzinfo", None))) for x in values if x is not None}  # type: ignore[misc]
        if bags := [isinstance(value, _BAG) for value in values if value is not None]:
            if all(bags):
                lengths = np.array([0 if bag is None else len(bag) for bag in values])
                return lists_of(
                    lengths, array_of([x for bag in values if bag is not None for x in bag], column, encoder)
                )
            if any(bags):
                raise DataError(f"Column {column!r} holds both lists and single values. Give it one kind.")
    if len(kinds) <= 1:
        try:
            return pa.array(values, _TYPES.get(kinds.pop()) if kinds else None)
        except (pa.ArrowException, OverflowError):  # An integer beyond 64 bits, for example, becomes text below.
            pass
    return pa.array([_written(value, column, encoder) for value in values], pa.string())


def _written(value: Any, column: str, encoder: Encoder) -> str | None:
    """Returns the value as a file would spell it, since its canonical text would lose a time's zone."""
    spelling = encoder.spelling_of(column)
    if spelling.kind != "other" and isinstance(value, int | float) and not isinstance(value, bool):
        with suppress(OverflowError):  # Arrow cannot hold an integer beyond 64 bits.
            return spelling.texts(pa.array([value]), column)[0].as_py()
    with suppress(UnicodeDecodeError):
        value = value.decode() if isinstance(value, bytes) and not spelling.is_literal else value
    if isinstance(value, datetime):
        return value.isoformat(" ")
    if isinstance(value, str):
        return value
    return literal_text(value) if spelling.is_literal else canonical_text(value)


def _is_missing(value: Any) -> bool:
    return type(value).__name__ in ("NAType", "NaTType") or (not isinstance(value, _BAG) and value != value)
