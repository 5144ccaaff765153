"""What reading a source gives, whatever its format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import DataFrame

from sparkwide.config.source import Format
from sparkwide.spark.arrow import BatchFunction, map_batches, schema_of
from sparkwide.storage.location import File

FILE = "_sparkwide_file"
"""The column that says where a row came from, as a percent-encoded URI. `file_named` turns it into a File."""
PROBLEM = "_sparkwide_problem"
"""The column that says what is wrong with a row, or is null. The text reads on from "row 17"."""


@dataclass(frozen=True)
class Rows:
    frame: DataFrame
    """The data columns, then FILE and PROBLEM."""
    files: tuple[File, ...]
    format: Format
    sample: pa.Table | None = None
    """CSV: the first sound rows, as the frame gives them."""
    dialect: dict[str, Any] = field(default_factory=dict)
    """CSV: how the first file is written, by the keys of Source."""
    sizes: dict[str, int] = field(default_factory=dict)
    """The table sizes that the files declare, by column."""

    @property
    def schema(self) -> pa.Schema:
        """Of the data columns."""
        return schema_of(self.frame.drop(FILE, PROBLEM))

    def map(self, function: BatchFunction, columns: Sequence[str], output: pa.Schema) -> DataFrame:
        """Runs `function` in Spark tasks, on batches of `columns`, FILE and PROBLEM."""
        return map_batches(self.frame, function, [*columns, FILE, PROBLEM], output)

    def pruned(self, condition: str) -> "Rows":
        """Without files and row groups in which no row can meet the SQL condition. The caller still filters."""
        return self


def file_named(rows: Rows, value: str) -> File:
    """The file that a value of the FILE column stands for."""
    uri = unquote(value)
    # Hadoop respells the scheme and authority: file:/a for /a, hdfs://namenode/a for hdfs:///a.
    same_path = [file for file in rows.files if _path(file.location.uri) == _path(uri)]
    return next((file for file in same_path if file.location.uri == uri), same_path[0])


def _path(uri: str) -> str:
    return re.sub(r"^[\w+.-]+:(//[^/]*)?", "", uri)
