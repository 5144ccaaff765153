"""Reads files with pyarrow inside Spark's tasks, a piece at a time, so that their rows do not pass through the JVM."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib import import_module
from itertools import accumulate, groupby
from math import ceil
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from sparkwide.sources.formats import content, pruning
from sparkwide.sources.formats.rows import FILE, PROBLEM, Rows
from sparkwide.sources.formats.scan import Scanner
from sparkwide.sources.formats.widening import common_schema, widened
from sparkwide.spark import session
from sparkwide.spark.arrow import BatchFunction, spark_schema
from sparkwide.storage.location import File

_LEAST_TASK_BYTES, _MOST_TASK_BYTES = 4 << 20, 128 << 20
_OPENING_BYTES = 64 << 10  # Opening a file costs about as much as reading this many bytes.
_LONGEST_RANGE = 4 << 20
_BATCH_ROWS, _BATCH_CELLS = 1 << 16, 40 << 16
_VECTOR = "struct<type:tinyint,size:int,indices:array<int>,values:array<double>>"  # MLlib stores a vector as this type.

Columns = dict[str, pa.Array]


class Reader(ABC):
    """Reads files that share a format and a schema."""

    schema: pa.Schema
    """The columns stored in the files, without partition columns, in the types that `plain_type` gives."""

    @abstractmethod
    def read(self, file: File, parts: Sequence[Any], columns: Sequence[str]) -> Iterator[Columns]:
        """Yields these columns and PROBLEM from the given parts of a file, a bounded number of rows at a time."""

    def bounds(self, file: File, parts: Sequence[Any], column: str) -> list[pruning.Bounds]:
        """Returns the column's minimum and maximum in each part, with None where they are unknown."""
        return [(None, None)] * len(parts)


@dataclass(frozen=True)
class Piece:
    """The smallest unit that a task reads, such as a row group, a range of bytes or a whole file."""

    file: File
    reader: Reader
    part: Any
    """The part of the file, in whatever form its reader uses."""
    size: int
    rows: int | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class ArrowRows(Rows):
    """Rows that pyarrow reads from pieces of files, inside Spark's tasks."""

    spark: SparkSession
    pieces: Sequence[Piece]
    columns: pa.Schema
    folder_values: Mapping[File, Mapping[str, pa.Scalar]]
    """Each file's partition values, keyed by the column's name in lower case."""

    @classmethod
    def of(
        cls, scanner: Scanner, readers: Iterable[Reader], pieces: Sequence[Piece], *, text: bool = False, **facts: Any
    ) -> "ArrowRows":
        """Returns rows with the readers' columns and the partition columns. With `text`, the latter stay strings."""
        partitions = scanner.partitions
        types = {key: pa.string() if text else kind for key, kind in partitions.types().items()}
        schemas = [
            pa.schema([*reader.schema, *((key, types[key]) for key in partitions.types(beside=reader.schema.names))])
            for reader in readers
        ]
        values = {
            file: {key.lower(): pa.scalar(value, pa.string()).cast(types[key]) for key, value in texts.items()}
            for file, texts in partitions.values.items()
        }
        columns = common_schema(schemas)
        return cls(
            files=scanner.files, spark=scanner.spark, pieces=pieces, columns=columns, folder_values=values, **facts
        )

    @property
    def schema(self) -> pa.Schema:
        return self.columns

    @cached_property
    def count(self) -> int | None:
        counts = [piece.rows for piece in self.pieces if piece.rows is not None]
        return sum(counts) if len(counts) == len(self.pieces) else None

    def map(self, function: BatchFunction, columns: Sequence[str], output: pa.Schema) -> DataFrame:
        return self._mapped(function, columns, spark_schema(output))

    def frame_of(self, columns: Sequence[str]) -> DataFrame:
        output = spark_schema(
            pa.schema([*map(self.schema.field, columns), (FILE, pa.string()), (PROBLEM, pa.string())])
        )
        for field in output:
            if field.dataType.simpleString() == _VECTOR:
                # This module is slow to import, and seldom needed.
                field.dataType = import_module("pyspark.ml.linalg").VectorUDT()
        return self._mapped(partial(_with_file_as_text, position=len(columns)), columns, output)

    def _mapped(self, function: BatchFunction, columns: Sequence[str], output: StructType) -> DataFrame:
        read = partial(batches, fields=list(map(self.schema.field, columns)), folder_values=self.folder_values)
        return in_tasks(self.spark, self.pieces, lambda pieces: function(read(pieces)), output)

    def pruned(self, condition: str) -> "ArrowRows":
        own = {name.lower() for reader in {piece.reader for piece in self.pieces} for name in reader.schema.names}
        keys = {key for values in self.folder_values.values() for key in values} - own
        constants = [field for field in self.schema if field.name.lower() in keys]
        rows = self
        if constants and self.pieces:
            files = list(dict.fromkeys(piece.file for piece in self.pieces))
            table = {
                f.name: pa.concat_arrays([_constant(self.folder_values[x], f, 1) for x in files]) for f in constants
            }
            kept = {files[index] for index in pruning.by_values(self.spark, condition, pa.table(table))}
            rows = replace(rows, pieces=[piece for piece in rows.pieces if piece.file in kept])
        if rows.count:  # Only a format that records its row counts keeps statistics.
            stored = pa.schema(field for field in self.schema if field.name.lower() in own)
            if (indices := pruning.by_bounds(self.spark, condition, stored, rows._bounds)) is not None:
                rows = replace(rows, pieces=[rows.pieces[index] for index in indices])
        return rows

    def _bounds(self, field: pa.Field) -> list[pruning.Bounds]:
        def of_file(run: tuple[File, Reader, list[Any]]) -> list[pruning.Bounds]:
            file, reader, parts = run
            own = next((own for own in reader.schema if own.name.lower() == field.name.lower()), None)
            if own is None or (own.type != field.type and not pa.types.is_integer(field.type)):
                return [(None, None)] * len(parts)
            return reader.bounds(file, parts, own.name)

        return [bounds for found in content.for_each(_runs(self.pieces), of_file) for bounds in found]


def batch_rows(columns: int) -> int:
    """Returns the number of rows in a batch with this many columns.

    That is enough to make a batch's fixed costs negligible, and few enough that wide rows fit in memory.
    """
    return max(min(_BATCH_ROWS, _BATCH_CELLS // max(columns, 1)), 1)


def batches(
    pieces: Iterable[Piece], fields: Sequence[pa.Field], folder_values: Mapping[File, Mapping[str, pa.Scalar]]
) -> Iterator[pa.RecordBatch]:
    """Yields the pieces' rows in batches that have the columns `fields`, FILE and PROBLEM."""
    names = [*(field.name for field in fields), FILE, PROBLEM]
    for file, reader, parts in _runs(pieces):
        own = {name.lower(): name for name in reader.schema.names}
        stored = {field.name: own[field.name.lower()] for field in fields if field.name.lower() in own}
        uri = pa.array([quote(file.location.uri, safe="/:=")])
        for columns in reader.read(file, parts, list(stored.values())):
            if not (rows := len(columns[PROBLEM])):
                continue
            with content.blaming(file.location):
                arrays = [
                    widened(columns[stored[field.name]], field)
                    if field.name in stored
                    else _constant(folder_values[file], field, rows)
                    for field in fields
                ]
            origin = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), uri, safe=False)
            batch = pa.record_batch([*arrays, origin, columns[PROBLEM]], names)
            step = ceil(rows / max(round(rows / batch_rows(len(fields))), 1))
            yield from (batch.slice(start, step) for start in range(0, rows, step))


def in_tasks(
    spark: SparkSession,
    pieces: Sequence[Piece],
    work: Callable[[list[Piece]], Iterator[pa.RecordBatch]],
    output: StructType,
) -> DataFrame:
    """Divides the pieces among tasks in order, and runs `work` once in each to turn them into batches of `output`."""
    shares = _shares(pieces, session.parallelism(spark))
    # Spark estimates a DataFrame's size from the range that it came from, and would broadcast one that seemed small.
    stride = min(sum(piece.size for piece in pieces) // len(shares) // 8 + 1, _LONGEST_RANGE)
    numbers = spark.range(0, stride * len(shares), 1, len(shares)).where(f"id % {stride} = 0")

    def task(own: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return work([piece for batch in own for number in batch[0].to_pylist() for piece in shares[number // stride]])

    return numbers.mapInArrow(task, output)


def _shares(pieces: Sequence[Piece], cores: int) -> list[list[Piece]]:
    """Divides the pieces into as few tasks as keep each small and all cores equally busy, since tasks start slowly."""
    sizes = [piece.size + _OPENING_BYTES for piece in pieces]
    total = sum(sizes)
    tasks = min(cores * ceil(total / _MOST_TASK_BYTES / cores), ceil(total / _LEAST_TASK_BYTES))
    shares: list[list[Piece]] = [[] for _ in range(tasks)]
    for piece, size, end in zip(pieces, sizes, accumulate(sizes), strict=True):
        shares[(end - size // 2) * tasks // total].append(piece)
    return [share for share in shares if share] or [[]]


def _runs(pieces: Iterable[Piece]) -> Iterator[tuple[File, Reader, list[Any]]]:
    for (file, reader), run in groupby(pieces, lambda piece: (piece.file, piece.reader)):
        yield file, reader, [piece.part for piece in run]


def _constant(values: Mapping[str, pa.Scalar], field: pa.Field, rows: int) -> pa.Array:
    value = values.get(field.name.lower())
    return pa.nulls(rows, field.type) if value is None else widened(pa.repeat(value, rows), field)


def _with_file_as_text(batches: Iterable[pa.RecordBatch], position: int) -> Iterator[pa.RecordBatch]:
    return (batch.set_column(position, FILE, batch[FILE].dictionary_decode()) for batch in batches)
