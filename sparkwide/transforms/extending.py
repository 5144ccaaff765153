"""Adds columns to rows in Python, in the same tasks that go on to read them, so that the rows need no shuffle."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame

from sparkwide.sources.formats import PROBLEM
from sparkwide.sources.rows import Rows, columns_of
from sparkwide.spark.arrow import BatchFunction, with_columns
from sparkwide.values.column import Columns
from sparkwide.values.spelling import Spelling


class Extension(NamedTuple):
    function: Callable[[Columns], Mapping[str, pa.Array]]
    reads: Sequence[str]
    spellings: Mapping[str, Spelling]
    makes: Sequence[str] = ()
    """The columns that the function returns, which `ExtendedRows` finds out."""

    def __call__(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        columns = columns_of(batch)
        columns.spellings = self.spellings
        return {**self.function(columns), PROBLEM: columns.checks.as_array()}


@dataclass(frozen=True)
class ExtendedRows:
    """Rows with the columns that some extensions add or replace. They fulfil `Rows`."""

    rows: Rows
    extensions: tuple[Extension, ...]
    added: pa.Schema

    @classmethod
    def of(cls, rows: Rows, extension: Extension) -> "ExtendedRows":
        trial = extension(pa.RecordBatch.from_pylist([], pa.schema(map(rows.schema.field, extension.reads))))
        added = [pa.field(name, values.type) for name, values in trial.items() if name != PROBLEM]
        extension = extension._replace(makes=[field.name for field in added])
        if not isinstance(rows, ExtendedRows):
            return cls(rows, (extension,), pa.schema(added))
        return cls(rows.rows, (*rows.extensions, extension), _with(rows.added, added))

    @cached_property
    def schema(self) -> pa.Schema:
        return _with(self.rows.schema, self.added)

    @cached_property
    def frame(self) -> DataFrame:
        added = self.added.append(pa.field(PROBLEM, pa.string()))
        return with_columns(self.rows.frame, partial(_extended, self.extensions), added)

    def map(self, function: BatchFunction, columns: Sequence[str], output: pa.Schema) -> DataFrame:
        """Only the extensions that lead to `columns` are run."""
        extensions, read = list[Extension](), {*columns}
        for extension in reversed(self.extensions):
            if read.intersection(extension.makes):
                extensions, read = [extension, *extensions], read | {*extension.reads}
        left_out = (read | {*self.added.names}) - {*columns}

        def extend(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            each = (_extended(extensions, batch) for batch in batches)
            return function(pa.record_batch({x: own[x] for x in own if x not in left_out}) for own in each)

        return self.rows.map(extend, [name for name in self.rows.schema.names if name in read], output)


def _extended(extensions: Sequence[Extension], batch: pa.RecordBatch) -> dict[str, pa.Array]:
    arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
    for extension in extensions:
        arrays |= extension(pa.record_batch({name: arrays[name] for name in (*extension.reads, PROBLEM)}))
    return arrays


def _with(schema: pa.Schema, added: Iterable[pa.Field]) -> pa.Schema:
    new = {field.name: field for field in added}
    return pa.schema([*(field for field in schema if field.name not in new), *new.values()])
