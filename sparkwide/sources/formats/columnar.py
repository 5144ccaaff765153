"""Parquet and ORC, from files whose schemas need not agree."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import orc
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql.types import LongType

from sparkwide.errors import DataError
from sparkwide.sources.formats import content
from sparkwide.sources.formats.rows import PROBLEM
from sparkwide.sources.formats.scan import Scanner
from sparkwide.sources.formats.widening import union_by_name
from sparkwide.spark import sql
from sparkwide.storage.location import File

Columnar = Literal["parquet", "orc"]

# pandas writes times in nanoseconds, which Spark reads only as plain numbers.
SETTINGS = {"spark.sql.legacy.parquet.nanosAsLong": "true"}


@dataclass(frozen=True)
class Footer:
    file: File
    schema: pa.Schema
    rows: int


def footers(files: Sequence[File], reader: Columnar) -> list[Footer]:
    def footer_of(file: File) -> Footer:
        with content.blaming(file.location), file.location.open() as stream:
            if reader == "orc":
                stripes = orc.ORCFile(stream)
                return Footer(file, stripes.schema, stripes.nrows)
            groups = pq.ParquetFile(stream)
            return Footer(file, groups.schema_arrow, groups.metadata.num_rows)

    return content.for_each(files, footer_of)


def read(scanner: Scanner, footers: Sequence[Footer], reader: Columnar) -> DataFrame:
    alike = defaultdict(list)
    for footer in [footer for footer in footers if footer.rows] or footers[:1]:
        alike[footer.schema.remove_metadata()].append(footer.file)
    frames = [_read_alike(scanner, files, schema, reader) for schema, files in alike.items()]
    return sql.select(union_by_name(frames), {PROBLEM: "CAST(NULL AS STRING)"}, keep=True)


def _read_alike(scanner: Scanner, files: Sequence[File], arrow: pa.Schema, reader: Columnar) -> DataFrame:
    try:
        frame = scanner.scan(files, reader, {}, scanner.infer(files[:1], reader, {"mergeSchema": "false"}))
    except AnalysisException as error:
        raise DataError(f"Spark cannot read {files[0].location}: {sql.first_sentence(str(error))}") from None
    whole_numbers = {field.name for field in frame.schema if field.dataType == LongType()}
    times = {
        field.name: f"timestamp_micros({sql.name(field.name)} DIV 1000)"
        for field in arrow
        if pa.types.is_timestamp(field.type) and field.name in whole_numbers
    }
    return sql.select(frame, {column: sql.name(column) for column in frame.columns} | times)
