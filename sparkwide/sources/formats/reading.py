"""Hands a source to the reader of its format."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import islice

from pyspark.sql import SparkSession

from sparkwide.config.source import Source
from sparkwide.errors import DataError, JobError
from sparkwide.sources.formats import csv, hugectr, json, libsvm, orc, paddle, parquet, tfrecord
from sparkwide.sources.formats.detection import format_of, list_files
from sparkwide.sources.formats.rows import Rows, SparkRows
from sparkwide.sources.formats.scan import Scanner
from sparkwide.spark import session
from sparkwide.storage.location import File

SETTINGS = {
    # Without this, Spark cuts ${x} out of a column's name, even a quoted one.
    "spark.sql.variable.substitute": "false",
    "spark.sql.legacy.javaCharsets": "true",  # Without this, Spark 4 knows only Unicode's character sets and Latin-1.
}
"""Session settings that must be in force while the frames are evaluated."""

_ROW_LINES: dict[str, Callable[[Source, File], Iterator[int]]] = {
    "csv": csv.row_lines,
    "json": json.row_lines,
    "libsvm": libsvm.row_lines,
    "paddle": paddle.row_lines,
}


def read(
    spark: SparkSession,
    source: Source,
    *,
    numeric: Callable[[str], bool] = lambda column: False,
    optional: Collection[str] = (),
) -> Rows:
    """Reads the files at `source.path`. Bad rows stay in the frame, marked in its PROBLEM column.

    In CSV, the `numeric` columns get decimal points, and a file may lack the `optional` ones.
    """
    files = list_files(source)
    kind = format_of(source, files)
    scanner = Scanner(spark, source, files)
    with session.settings(spark, SETTINGS):
        match kind:
            case "csv":
                return csv.read(scanner, numeric, optional)
            case "parquet":
                return parquet.read_source(scanner)
            case "hugectr":
                return hugectr.read(scanner)
            case "tfrecord":
                return tfrecord.read(scanner)
            case "orc":
                return SparkRows(scan=orc.read(scanner), files=files, format=kind)
            case "json":
                return SparkRows(scan=json.read(scanner), files=files, format=kind)
            case "libsvm":
                return SparkRows(scan=libsvm.read(scanner), files=files, format=kind)
            case "paddle":
                return SparkRows(scan=paddle.read(scanner), files=files, format=kind, sizes=paddle.sizes(files))
            case "delta" | "iceberg":
                raise JobError(f'format = "{kind}" names a table, and this takes only files. Give their format.')


def place_of(source: Source, file: File, row: int) -> str:
    """Describes where to find a row, such as "row 3 (line 5)". `row` is its position in the file, counted from 0."""
    with suppress(DataError):  # The result goes into the message of another error, which must not be lost.
        if row_lines := _ROW_LINES.get(format_of(source, [file])):
            for line in islice(row_lines(source, file), row, None):
                return f"row {row + 1} (line {line})"
    return f"row {row + 1}"
