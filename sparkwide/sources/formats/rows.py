"""Defines the rows that reading a source's files returns, whatever their format."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import DataFrame

from sparkwide.config.source import Format
from sparkwide.spark import sql
from sparkwide.spark.arrow import BatchFunction, map_batches, schema_of
from sparkwide.storage.location import File

FILE = "_sparkwide_file"
"""The column that says where a row came from, as a percent-encoded URI. `file_named` turns it into a File."""
PROBLEM = "_sparkwide_problem"
"""The column that says what is wrong with a row, or is null. Its text completes a sentence that starts "row 17"."""
RAW = "\x1e"
"""In PROBLEM, this separates the description of the fault from the text of a row that could not be parsed.

That text may be private. It is saved with the rejected row, and appears in no message.
"""


@dataclass(frozen=True, kw_only=True, eq=False)
class Rows(ABC):
    """The rows of some files, which Spark's tasks will read. Bad rows are among them, marked in PROBLEM."""

    files: tuple[File, ...]
    format: Format
    sample: pa.Table | None = None
    """For CSV, the first valid rows, with the values that the DataFrame gives them."""
    dialect: dict[str, Any] = field(default_factory=dict)
    """For CSV, the dialect of the first file, keyed by the names of Source's settings."""
    decimal_marks: dict[str, str] = field(default_factory=dict)
    """For CSV, the decimal mark of each column whose numbers are rewritten, keyed by its name in lower case."""
    sizes: dict[str, int] = field(default_factory=dict)
    """The embedding table sizes that the files declare, keyed by column."""
    index_columns: tuple[str, ...] = ()
    """The columns that hold the index of a table that pandas saved."""

    @property
    @abstractmethod
    def schema(self) -> pa.Schema:
        """Returns the schema of the data's columns, without FILE and PROBLEM."""

    @abstractmethod
    def map(self, function: BatchFunction, columns: Sequence[str], output: pa.Schema) -> DataFrame:
        """Runs `function` once in each Spark task, on batches of `columns`, FILE and PROBLEM.

        FILE may be dictionary-encoded.
        """

    @abstractmethod
    def frame_of(self, columns: Sequence[str]) -> DataFrame:
        """Returns these columns, then FILE and PROBLEM. One file's rows keep their order under `coalesce(1)`."""

    @cached_property
    def frame(self) -> DataFrame:
        """Returns a DataFrame of all the columns. Spark may be unable to skip those that a query does not use."""
        return self.frame_of(self.schema.names)

    @property
    def count(self) -> int | None:
        """Returns the number of rows if it is known without reading them, and otherwise None."""
        return None

    @property
    def omits_nulls(self) -> bool:
        """Returns whether the format omits missing values, so that a column that is always missing is absent."""
        return self.format in ("json", "tfrecord")

    def pruned(self, condition: str) -> "Rows":
        """Drops the files and row groups in which no row can meet the SQL condition. The caller must still filter."""
        return self


@dataclass(frozen=True, kw_only=True, eq=False)
class SparkRows(Rows):
    """Rows that one of Spark's built-in readers reads. Spark prunes them itself when the DataFrame is filtered."""

    scan: DataFrame

    @cached_property
    def schema(self) -> pa.Schema:
        return schema_of(self.scan.drop(FILE, PROBLEM))

    @cached_property
    def frame(self) -> DataFrame:
        return self.scan

    def map(self, function: BatchFunction, columns: Sequence[str], output: pa.Schema) -> DataFrame:
        return map_batches(self.scan, function, [*columns, FILE, PROBLEM], output)

    def frame_of(self, columns: Sequence[str]) -> DataFrame:
        return self.scan.selectExpr(*map(sql.name, columns), FILE, PROBLEM)


def fault_of(problem: str) -> str:
    """Returns the part of a PROBLEM that is safe to show in a message, which excludes the row's text."""
    return problem.partition(RAW)[0]


def file_named(rows: Rows, value: str) -> File:
    """Returns the file that a value of the FILE column stands for."""
    return file_among(rows.files, value)


def file_among(files: Sequence[File], value: str) -> File:
    uri = unquote(value)
    # Hadoop rewrites the scheme and authority, giving file:/a for /a and hdfs://namenode/a for hdfs:///a.
    same_path = [file for file in files if _path(file.location.uri) == _path(uri)]
    return next((file for file in same_path if file.location.uri == uri), same_path[0])


def _path(uri: str) -> str:
    return re.sub(r"^[\w+.-]+:(//[^/]*)?", "", uri)
