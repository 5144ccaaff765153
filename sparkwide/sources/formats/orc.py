"""Reads ORC files, whose schemas need not agree. Spark reads them, since pyarrow cannot skip stripes by a filter."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
from pyarrow import orc
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql.types import DataType, DateType, TimestampNTZType, TimestampType

from sparkwide.errors import DataError
from sparkwide.sources.formats import content
from sparkwide.sources.formats.rows import PROBLEM
from sparkwide.sources.formats.scan import Scanner, union_by_name
from sparkwide.spark import sql
from sparkwide.storage.location import File


class _Layout(NamedTuple):
    schema: pa.Schema
    by_spark: bool
    by_java: bool


def read(scanner: Scanner) -> DataFrame:
    def footer_of(file: File) -> tuple[File, _Layout, int]:
        with content.as_listed(file) as stored:
            opened = orc.ORCFile(stored)
            by_spark = b"org.apache.spark.version" in opened.metadata
            return file, _Layout(opened.schema.remove_metadata(), by_spark, opened.writer == "ORC_JAVA"), opened.nrows

    footers = content.for_each(content.written(scanner.files), footer_of)
    alike = defaultdict(list)
    for file, layout, _ in [footer for footer in footers if footer[2]] or footers[:1]:
        alike[layout].append(file)
    return union_by_name([_read_alike(scanner, files, layout) for layout, files in alike.items()])


def _read_alike(scanner: Scanner, files: Sequence[File], layout: _Layout) -> DataFrame:
    try:
        frame = scanner.scan(files, "orc", {}, scanner.infer(files[:1], "orc", {"mergeSchema": "false"}))
    except AnalysisException as error:
        raise DataError(f"Spark cannot read {files[0].location}: {sql.first_sentence(str(error))}") from None
    # To every writer but Spark, an ORC timestamp has no time zone. Spark reads it as a time in the JVM's zone.
    naive = {field.name for field in layout.schema if pa.types.is_timestamp(field.type) and not field.type.tz}
    zone = "reflect('java.time.ZoneId', 'systemDefault')"
    columns = {
        field.name: f"convert_timezone(current_timezone(), {zone}, CAST({sql.name(field.name)} AS TIMESTAMP_NTZ))"
        if field.name in naive and field.dataType == TimestampType() and not layout.by_spark
        else sql.name(field.name)
        for field in frame.schema
    }
    if not layout.by_java:
        dated = (x for x in frame.schema if isinstance(x.dataType, DateType | TimestampType | TimestampNTZType))
        columns |= {x.name: _as_stored(columns[x.name], x.dataType) for x in dated}
    return sql.select(frame, columns | {PROBLEM: "CAST(NULL AS STRING)"})


def _as_stored(time: str, kind: DataType) -> str:
    """Returns SQL that undoes Spark's shift of dates before 1582.

    Spark assumes that such dates are in the Julian calendar, but only Java's ORC writer stores them that way.
    """
    year = f"(year({time}) - IF(month({time}) < 3, 1, 0))"
    days = f"CAST(floor({year} / 100) - floor({year} / 400) - 2 AS INT)"
    shift = days if kind == DateType() else f"make_dt_interval({days})"
    return f"IF({time} < '1582-10-15', {time} + {shift}, {time})"
