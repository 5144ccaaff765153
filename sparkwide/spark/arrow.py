"""Python functions over a frame's rows, as Arrow batches."""

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from sparkwide.spark import sql

BatchFunction = Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]
"""Runs once in each task."""


def schema_of(frame: DataFrame) -> pa.Schema:
    return to_arrow_schema(frame.schema)


def map_batches(frame: DataFrame, function: BatchFunction, columns: Iterable[str], output: pa.Schema) -> DataFrame:
    """Only `columns` cross into Python."""
    chosen = frame.selectExpr(*map(sql.name, columns))
    return chosen.mapInArrow(function, from_arrow_schema(output, prefer_timestamp_ntz=True))
