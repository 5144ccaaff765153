"""Reads TFRecord files in parallel. A file has no index, so one task reads all of it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from sparkwide.errors import DataError
from sparkwide.sources.formats.pieces import ArrowRows, Columns, Piece, Reader, in_tasks
from sparkwide.sources.formats.rows import PROBLEM, Rows
from sparkwide.sources.formats.scan import Scanner
from sparkwide.sources.formats.tfrecord import columns
from sparkwide.sources.formats.tfrecord.columns import Shape
from sparkwide.sources.formats.tfrecord.framing import records
from sparkwide.spark.arrow import spark_schema
from sparkwide.storage.location import File

_DRIVER_BYTES = 4 << 20  # The driver parses this much in less time than a Spark job takes to start.
_SHAPES = pa.schema({"feature": pa.string(), "kind": pa.string(), "single": pa.bool_()})


class _Reader(Reader):
    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema

    def read(self, file: File, parts: Sequence[None], names: Sequence[str]) -> Iterator[Columns]:
        for batch in columns.batches(records(file), self.schema):
            yield {name: batch[name] for name in (*names, PROBLEM)}


def read(scanner: Scanner) -> Rows:
    pieces = [Piece(file, _Reader(pa.schema([])), None, file.size) for file in scanner.files]
    # Finding the schema takes a pass over every record, since even the last may add a feature or make one a list.
    if sum(piece.size for piece in pieces) <= _DRIVER_BYTES:
        shapes = _shapes(pieces)
    else:
        shapes = {Shape(*row) for row in in_tasks(scanner.spark, pieces, _shape_rows, spark_schema(_SHAPES)).collect()}
    reader = _Reader(columns.schema_of(shapes))
    spellings: dict[str, str] = {}
    for name in reader.schema.names:
        if (other := spellings.setdefault(name.lower(), name)) != name:
            raise DataError(f"{scanner.source.origin} has the features {other!r} and {name!r}. Rename one.")
    return ArrowRows.of(scanner, [reader], [replace(piece, reader=reader) for piece in pieces], format="tfrecord")


def _shapes(pieces: Iterable[Piece]) -> set[Shape]:
    return columns.shapes_in(record for piece in pieces for record in records(piece.file))


def _shape_rows(pieces: Iterable[Piece]) -> Iterator[pa.RecordBatch]:
    yield pa.RecordBatch.from_pylist([shape._asdict() for shape in _shapes(pieces)], _SHAPES)
