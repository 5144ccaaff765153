"""Defines one interface to the rows of any source, for use both in Spark SQL and in Python tasks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import pyarrow as pa
from pyspark.sql import DataFrame

from sparkwide.encodings.encoder import Encoder
from sparkwide.sources.formats import FILE, PROBLEM
from sparkwide.spark.arrow import BatchFunction, map_batches, schema_of
from sparkwide.values.checks import Checks
from sparkwide.values.column import Columns

HIDDEN = "_sparkwide_"


class Rows(Protocol):
    @property
    def schema(self) -> pa.Schema:
        """Returns the schema of the data's columns, without FILE and PROBLEM."""

    @property
    def frame(self) -> DataFrame:
        """Returns a DataFrame of the data's columns, FILE and PROBLEM."""

    def map(self, function: BatchFunction, columns: Sequence[str], output: pa.Schema) -> DataFrame:
        """Runs `function` in each task, on batches of `columns`, FILE and PROBLEM."""


@dataclass(frozen=True)
class FrameRows:
    """Rows that are already in a Spark DataFrame, such as those of a table or the result of SQL."""

    frame: DataFrame

    @classmethod
    def of(cls, frame: DataFrame) -> "FrameRows":
        """Wraps a DataFrame that has only the data's columns, and adds FILE and PROBLEM columns of nulls."""
        return cls(frame.selectExpr("*", f"CAST(NULL AS STRING) AS {FILE}", f"CAST(NULL AS STRING) AS {PROBLEM}"))

    @cached_property
    def schema(self) -> pa.Schema:
        return schema_of(self.frame.drop(FILE, PROBLEM))

    def map(self, function: BatchFunction, columns: Sequence[str], output: pa.Schema) -> DataFrame:
        return map_batches(self.frame, function, [*columns, FILE, PROBLEM], output)


def visible(columns: Iterable[str]) -> list[str]:
    """Returns the column names without those that sparkwide adds for internal use."""
    return [column for column in columns if not column.startswith(HIDDEN)]


def columns_of(batch: pa.RecordBatch) -> Columns:
    """Returns a batch's columns. Their checks start with the problems that the reader found."""
    arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
    return Columns(arrays, Checks(len(batch), arrays.get(PROBLEM)))


def columns_for(encoder: Encoder, batch: pa.RecordBatch, *, fitting: bool = False) -> Columns:
    """Returns a batch's columns, with their values interpreted as they were when the encoder was fitted."""
    spellings = encoder.spellings
    if FILE in batch.schema.names and batch[FILE].null_count < len(batch):
        # The reader of a file has rewritten its decimal marks already.
        spellings = spellings | {name: x.changed(decimal=None) for name, x in spellings.items() if x.decimal}
    return replace(columns_of(batch), spellings=spellings, fitting=fitting)
