"""Reads TFRecord files in parallel. A file has no index, so one task reads all of it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from urllib.parse import quote

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema

from sparkwide.errors import DataError
from sparkwide.sources.formats.rows import FILE, PROBLEM
from sparkwide.sources.formats.scan import Scanner
from sparkwide.sources.formats.tfrecord import columns
from sparkwide.sources.formats.tfrecord.columns import Shape
from sparkwide.sources.formats.tfrecord.framing import records
from sparkwide.spark import sql
from sparkwide.storage.location import File

_TASK_BYTES = 128 << 20
_DRIVER_BYTES = 4 << 20  # less than this is parsed sooner than a Spark job starts
_SHAPES = pa.schema({"feature": pa.string(), "kind": pa.string(), "single": pa.bool_()})


def read(scanner: Scanner) -> DataFrame:
    features = columns.schema_of(_shapes(scanner))
    spellings: dict[str, str] = {}
    for name in features.names:
        if (other := spellings.setdefault(name.lower(), name)) != name:
            raise DataError(f"{scanner.source.origin} has the features {other!r} and {name!r}. Rename one.")

    folders = scanner.partition_types(beside=features.names)
    constants = {
        file: {key: partition.values.get(key) for key in folders} | {FILE: quote(file.location.uri)}
        for file, partition in scanner.partitions.items()
    }
    schema = pa.schema([*features, *((name, pa.string()) for name in (PROBLEM, *folders, FILE))])
    frame = _over_files(scanner, partial(_rows, features=features, constants=constants), schema)
    typed = {key: f"CAST({sql.name(key)} AS {kind.simpleString()})" for key, kind in folders.items()}
    return sql.select(frame, typed | {FILE: FILE, PROBLEM: PROBLEM}, keep=True)


def _shapes(scanner: Scanner) -> set[Shape]:
    """Takes a pass over every record: the last may be the first to hold a feature, or two values of one."""
    if sum(file.size for file in scanner.files) <= _DRIVER_BYTES:
        return columns.shapes_in(record for file in scanner.files for record in records(file))
    return {Shape(*row) for row in _over_files(scanner, _shapes_as_rows, _SHAPES).collect()}


def _shapes_as_rows(files: Iterable[File]) -> Iterator[pa.RecordBatch]:
    shapes = columns.shapes_in(record for file in files for record in records(file))
    yield pa.RecordBatch.from_pylist([shape._asdict() for shape in shapes], _SHAPES)


def _rows(
    files: Iterable[File], features: pa.Schema, constants: Mapping[File, Mapping[str, str | None]]
) -> Iterator[pa.RecordBatch]:
    for file in files:
        for batch in columns.batches(records(file), features):
            for name, value in constants[file].items():
                batch = batch.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(batch)))
            yield batch


def _over_files(
    scanner: Scanner, work: Callable[[Iterable[File]], Iterator[pa.RecordBatch]], schema: pa.Schema
) -> DataFrame:
    files = scanner.files
    wanted = max(scanner.spark.sparkContext.defaultParallelism, sum(file.size for file in files) // _TASK_BYTES)

    def task(numbers: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return work(files[number] for batch in numbers for number in batch["id"].to_pylist())

    numbers = scanner.spark.range(0, len(files), 1, min(len(files), wanted))
    return numbers.mapInArrow(task, from_arrow_schema(schema))
