"""Runs Python functions on Arrow batches in Spark's tasks."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from inspect import signature
from typing import Any, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import StructField, StructType

from sparkwide.spark import sql

T = TypeVar("T")
BatchFunction = Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]
"""A function that runs once in each task, and turns the task's input batches into output batches."""
ColumnsFunction = Callable[[pa.RecordBatch], Mapping[str, pa.Array]]


def schema_of(frame: DataFrame) -> pa.Schema:
    # Only newer versions of Spark take this argument.
    asks_for_zone = "timezone" in signature(to_arrow_schema).parameters
    return to_arrow_schema(frame.schema, **{"timezone": "UTC"} if asks_for_zone else {})  # type: ignore[arg-type]


def spark_schema(schema: pa.Schema) -> StructType:
    return from_arrow_schema(schema, prefer_timestamp_ntz=True)


def as_binary(content: pa.Buffer) -> pa.Array:
    """Wraps a buffer as an array of one binary value, without copying it."""
    ends = pa.array([0, content.size], pa.int32()).buffers()[1]
    return pa.Array.from_buffers(pa.binary(), 1, [None, ends, content])


def map_batches(frame: DataFrame, function: BatchFunction, columns: Iterable[str], output: pa.Schema) -> DataFrame:
    """Runs `function` on the batches of each partition. Only `columns` are sent to Python."""
    return _mapped(frame.selectExpr(*map(sql.name, columns)), function, spark_schema(output))


def with_columns(frame: DataFrame, function: ColumnsFunction, added: pa.Schema) -> DataFrame:
    """Adds or replaces the columns that `function` works out from each batch."""
    kept = [place for place, name in enumerate(frame.columns) if name not in added.names]

    def extend(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            new = function(batch)
            arrays = [*map(batch.column, kept), *(new[field.name].cast(field.type) for field in added)]
            yield pa.RecordBatch.from_arrays(arrays, [*(batch.schema.names[place] for place in kept), *added.names])

    return _mapped(frame, extend, StructType([*(frame.schema[place] for place in kept), *spark_schema(added)]))


def map_each(
    spark: SparkSession, items: Sequence[T], function: Callable[[T], Iterable[pa.RecordBatch]], output: pa.Schema
) -> DataFrame:
    """Runs `function` on each item in a separate task, and returns a DataFrame of the batches that it yields."""

    def run(numbers: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return (result for batch in numbers for number in batch[0].to_pylist() for result in function(items[number]))

    return spark.range(0, len(items), 1, max(len(items), 1)).mapInArrow(run, spark_schema(output))


def in_tasks(spark: SparkSession, count: int, function: Callable[[], Any], *, barrier: bool = False) -> list[Any]:
    """Runs `function` in `count` tasks, and returns the results, sent as JSON. Barrier tasks all run at once."""

    def run(numbers: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        list(numbers)
        yield pa.RecordBatch.from_pydict({"result": [json.dumps(function())]})

    results = spark.range(0, count, 1, count).mapInArrow(run, "result string", barrier=barrier).collect()
    return [json.loads(result) for (result,) in results]


def _mapped(frame: DataFrame, function: BatchFunction, output: StructType) -> DataFrame:
    """Runs `mapInArrow` with the columns named by position, since PySpark fails on dotted or repeated names."""
    names, results = frame.columns, [f"c{place}" for place in range(len(output))]

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return (x.rename_columns(results) for x in function(batch.rename_columns(names) for batch in batches))

    fields = [StructField(name, x.dataType, True, x.metadata) for name, x in zip(results, output, strict=True)]
    numbered = frame.toDF(*(f"c{place}" for place in range(len(names))))
    return numbered.mapInArrow(run, StructType(fields)).toDF(*output.names)
