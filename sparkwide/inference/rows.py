"""Raw rows, as Python programs hold them, to Arrow columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.resolve import find_column
from sparkwide.errors import DataError, JobError
from sparkwide.values.text import value_text


def raw_columns(encoder: Encoder, rows: Any) -> dict[str, pa.Array]:
    """`rows` is a pandas DataFrame, an Arrow table or batch, or a list of dicts, in which an absent key is missing."""
    is_arrow = isinstance(rows, pa.Table | pa.RecordBatch)
    if is_records := isinstance(rows, Sequence) and all(isinstance(row, Mapping) for row in rows):
        names = list(dict.fromkeys(name for row in rows for name in row)) if rows else encoder.input_columns
    elif is_arrow or hasattr(rows, "iloc"):
        names = list(rows.column_names if is_arrow else rows.columns)
    else:
        raise DataError(
            f"Rows must be a pandas DataFrame, an Arrow table or a list of dicts, not {type(rows).__name__}."
        )

    columns = {}
    for wanted in encoder.input_columns:
        if wanted in encoder.fixed:
            columns[wanted] = pa.repeat(encoder.fixed[wanted], len(rows))
            continue
        name = _spelled(encoder, wanted, list(map(str, names)))
        column = [row.get(name) for row in rows] if is_records else rows[name]
        array = column if is_arrow else _array(column)
        columns[wanted] = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    return columns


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


def _array(values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # mixed types, or integers beyond 64 bits
        return pa.array([_as_text(value) for value in values])


def _as_text(value: Any) -> Any:
    if isinstance(value, list | tuple | np.ndarray):
        return [_as_text(item) for item in value]
    return None if type(value).__name__ in ("NAType", "NaTType") else value_text(value)
