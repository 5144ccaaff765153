"""What reading a source gives, whatever its format."""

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
"""The column that says what is wrong with a row, or is null. The text reads on from "row 17"."""
RAW = "\x1e"
"""In PROBLEM, this stands between the fault and the text of a row that could not be parsed.

That text may be private. It is saved aside with the row, and no message holds it.
"""


@dataclass(frozen=True, kw_only=True, eq=False)
class Rows(ABC):
    """The rows of some files, which Spark's tasks will read. Bad rows are among them, marked in PROBLEM."""

    files: tuple[File, ...]
    format: Format
    sample: pa.Table | None = None
    """CSV: the first valid rows, as the frame gives them."""
    dialect: dict[str, Any] = field(default_factory=dict)
    """CSV: how the first file is written, by the keys of Source."""
    decimal_marks: dict[str, str] = field(default_factory=dict)
    """CSV: the decimal mark of each column whose numbers are rewritten, by its name in lower case."""
    sizes: dict[str, int] = field(default_factory=dict)
    """The table sizes that the files declare, by column."""
    index_columns: tuple[str, ...] = ()
    """The columns that hold the index of a table that pandas saved."""

    @property
    @abstractmethod
    def schema(self) -> pa.Schema:
        """Of the data columns."""

    @abstractmethod
    def map(self, function: BatchFunction, columns: Sequence[str], output: pa.Schema) -> DataFrame:
        """Runs `function` once in each Spark task, on batches of `columns`, FILE (maybe a dictionary) and PROBLEM."""

    @abstractmethod
    def frame_of(self, columns: Sequence[str]) -> DataFrame:
        """These columns, then FILE and PROBLEM. One file's rows keep their order under `coalesce(1)`."""

    @cached_property
    def frame(self) -> DataFrame:
        """Of all the columns. Spark may be unable to leave out those that a query does not use."""
        return self.frame_of(self.schema.names)

    @property
    def count(self) -> int | None:
        """The number of rows, if it is known without reading them."""
        return None

    @property
    def omits_nulls(self) -> bool:
        """Whether writers leave out a missing value's name, so that a column that is always missing is absent."""
        return self.format in ("json", "tfrecord")

    def pruned(self, condition: str) -> "Rows":
        """Without files and row groups in which no row can meet the SQL condition. The caller still filters."""
        return self


@dataclass(frozen=True, kw_only=True, eq=False)
class SparkRows(Rows):
    """Rows that one of Spark's own readers gives. Spark prunes them by whatever filters the frame."""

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
    """The part of a PROBLEM that a message may hold."""
    return problem.partition(RAW)[0]


def file_named(rows: Rows, value: str) -> File:
    """The file that a value of the FILE column stands for."""
    return file_among(rows.files, value)


def file_among(files: Sequence[File], value: str) -> File:
    uri = unquote(value)
    # Hadoop respells the scheme and authority: file:/a for /a, hdfs://namenode/a for hdfs:///a.
    same_path = [file for file in files if _path(file.location.uri) == _path(uri)]
    return next((file for file in same_path if file.location.uri == uri), same_path[0])


def _path(uri: str) -> str:
    return re.sub(r"^[\w+.-]+:(//[^/]*)?", "", uri)
