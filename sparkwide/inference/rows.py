"""Converts raw rows from Python programs into Arrow columns. What a value means never depends on the other rows."""

import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from difflib import get_close_matches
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


def as_rows(rows: Any) -> Any:
    """Returns one row, which is a dict or a pandas Series, as a list of one dict. Other rows stay as they are."""
    return [dict(rows.items())] if isinstance(rows, Mapping) or (hasattr(rows, "iloc") and rows.ndim == 1) else rows


def alike_parts(rows: Any, optional: Collection[str]) -> Iterator[tuple[list[int] | None, Any, frozenset[str]]]:
    """Yields parts of the rows that agree in which `optional` columns they supply, since each dict has its own keys.

    Each part comes with its rows' indices, or None if it is the whole, and with its columns' names in lower case.
    """
    rows = as_rows(rows)
    if isinstance(rows, pa.Table | pa.RecordBatch):
        yield None, rows, _lower(rows.schema.names)
    elif hasattr(rows, "iloc"):
        yield None, rows, _lower([*rows.columns, *rows.index.names])
    elif _are_records(rows) and len(rows) > 1 and optional:
        by_keys, parts = defaultdict(list), defaultdict[frozenset[str], list[int]](list)
        for index, row in enumerate(rows):
            by_keys[tuple(row)].append(index)
        for keys, indices in by_keys.items():
            parts[_lower(keys).intersection(optional)] += indices
        for indices in map(sorted, parts.values()):
            own = [rows[index] for index in indices]
            yield indices if len(parts) > 1 else None, own, _lower({*chain.from_iterable(own)})
    else:
        yield None, rows, _lower({*chain.from_iterable(rows)} if _are_records(rows) else ())


def raw_columns(encoder: Encoder, rows: Any, wanted: Sequence[str] | None = None) -> Columns:
    """Returns the `wanted` columns of `rows`, which are by default those that the features read.

    `rows` is a pandas DataFrame, an Arrow table or batch, a list of dicts, or one row as a dict or a Series.
    """
    rows, wanted = as_rows(rows), encoder.scoring_columns if wanted is None else wanted
    if isinstance(rows, pa.Table | pa.RecordBatch):
        arrays = {x: _of_arrow(rows[_spelled(encoder, x, rows.schema.names)], x, encoder) for x in wanted}
    elif hasattr(rows, "iloc"):
        rows = rows.reset_index([x for x in rows.index.names if x is not None and x not in rows.columns])
        names = {str(name): name for name in rows.columns}
        arrays = {x: _of_series(rows[names[_spelled(encoder, x, list(names))]], x, encoder) for x in wanted}
    elif _are_records(rows):
        arrays = _of_records(encoder, rows, wanted)
    else:
        given = "a list of other values" if isinstance(rows, list) else type(rows).__name__
        raise DataError(f"Rows must be a pandas DataFrame, an Arrow table or a list of dicts, not {given}.")
    return encoder.read(arrays, Checks(len(rows)))


def _are_records(rows: Any) -> bool:
    return isinstance(rows, Sequence) and all(isinstance(row, Mapping) for row in rows)


def _lower(names: Iterable[Any]) -> frozenset[str]:
    return frozenset(str(name).lower() for name in names)


def _of_records(encoder: Encoder, rows: Sequence[Mapping[Any, Any]], columns: Sequence[str]) -> dict[str, pa.Array]:
    """Converts a list of dicts into an Arrow array for each column that the model reads.

    An absent key is a missing value, as in JSON, unless the training data makes it far likelier that it was renamed.
    """
    keys = list(dict.fromkeys(chain.from_iterable(rows)))
    spellings = defaultdict(list)
    for key in keys:
        spellings[str(key).lower()].append(key)
    known = {wanted: spellings[wanted.lower()] for wanted in columns}
    has_unread_keys = sum(map(len, known.values())) < len(keys)
    for wanted in (wanted for wanted in known if rows and not known[wanted]):
        if wanted in encoder.derive or not any(known.values()):
            _spelled(encoder, wanted, list(map(str, keys)))
        encoder.spelling_of(wanted).refuse_if_absent(wanted, len(rows), has_unread_keys=has_unread_keys)
        warnings.warn(f"No row has the key {wanted!r}, so it counts as missing.", stacklevel=6)

    def values(wanted: str, own: list[Any]) -> list[Any]:
        if len(own) == 1:
            return [row.get(own[0]) for row in rows]
        return [next((row[key] for key in (wanted, *own) if key in row), None) for row in rows]

    return {wanted: array_of(values(wanted, own), wanted, encoder) for wanted, own in known.items()}


def _spelled(encoder: Encoder, wanted: str, names: list[str]) -> str:
    try:
        return find_column(wanted, names, "rows")
    except JobError:
        if wanted in encoder.derive:
            raise DataError(
                f"The rows lack the derived column {wanted!r} = {encoder.derive[wanted]}. "
                "It cannot be computed without Spark, so supply the column yourself, or use transform()."
            ) from None
        unread = [name for name in names if name not in encoder.scoring_columns]
        near = "".join(f" If {x!r} is that column, rename it." for x in get_close_matches(wanted, unread, n=1))
        raise DataError(f"The rows have no column {wanted!r}, which the model reads.{near}") from None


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
