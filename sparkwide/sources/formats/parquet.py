"""Reads Parquet files, whose schemas need not agree."""

import base64
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

from sparkwide.config.source import Format
from sparkwide.errors import DataError
from sparkwide.sources.formats import content
from sparkwide.sources.formats.pieces import ArrowRows, Columns, Piece, Reader, batch_rows
from sparkwide.sources.formats.pruning import Bounds
from sparkwide.sources.formats.rows import PROBLEM, Rows, SparkRows
from sparkwide.sources.formats.scan import Scanner, union_by_name
from sparkwide.sources.formats.widening import common_schema
from sparkwide.spark import sql
from sparkwide.storage.location import File
from sparkwide.values.types import plain, plain_type

_BATCH_BYTES = 32 << 20
_BUFFER_BYTES = 1 << 20


@dataclass(frozen=True)
class Footer:
    """The metadata from a Parquet file's footer."""

    file: File
    schema: pa.Schema
    """The schema as the writer meant it, which is not always as pyarrow reads it."""
    names: tuple[str, ...]
    """The names to give the columns. HugeCTR's metadata may override those in the schema."""
    groups: tuple[tuple[int, int], ...]
    """Each row group's number of rows and its size in bytes before compression."""
    index_columns: tuple[str, ...]
    has_legacy_dates: bool

    @property
    def rows(self) -> int:
        return sum(rows for rows, _ in self.groups)


def footers(files: Sequence[File]) -> list[Footer]:
    return content.for_each(content.written(files), partial(_footer, schemas={}))


def read_source(scanner: Scanner) -> Rows:
    """Returns a source's Parquet rows. pyarrow reads the files, except for two kinds that only Spark reads correctly.

    Those have dates in the legacy calendar, or a map whose keys are declared optional, as Athena and Trino write it.
    """
    schemas: dict[pa.Schema, pa.Schema] = {}

    def footer_if_readable(file: File) -> Footer | None:
        try:
            return _footer(file, schemas)
        except DataError as error:
            if "Map keys must be annotated as required" not in str(error):
                raise
            return None

    files, usual = content.written(scanner.files), []
    for_spark: dict[pa.Schema | None, list[File]] = defaultdict(list)
    for file, footer in zip(files, content.for_each(files, footer_if_readable), strict=True):
        if footer and not footer.has_legacy_dates:
            usual.append(footer)
        else:
            for_spark[footer.schema if footer else None].append(file)
    if not for_spark:
        return read(scanner, usual, "parquet")
    frames = [_read_by_spark(scanner, alike, is_legacy=schema is not None) for schema, alike in for_spark.items()]
    frames += [read(scanner, usual, "parquet").frame] if usual else []
    return SparkRows(scan=union_by_name(frames), files=scanner.files, format="parquet")


def read(scanner: Scanner, footers: Sequence[Footer], format: Format) -> Rows:
    index = tuple(dict.fromkeys(column for footer in footers for column in footer.index_columns))
    return ArrowRows.of(scanner, *_pieces(footers), format=format, index_columns=index)


def read_unpartitioned(spark: SparkSession, files: Sequence[File]) -> Rows:
    """Returns the rows of Parquet files, without taking any partition columns from their folders."""
    readers, pieces = _pieces(footers(files))
    columns = common_schema([reader.schema for reader in readers])
    values: dict[File, dict[str, pa.Scalar]] = {file: {} for file in files}
    return ArrowRows(
        files=tuple(files), format="parquet", spark=spark, pieces=pieces, columns=columns, folder_values=values
    )


def _footer(file: File, schemas: dict[pa.Schema, pa.Schema]) -> Footer:
    """Reads a file's footer. `schemas` is a cache that lets files with equal schemas share one object."""
    with content.as_listed(file) as stored:
        opened = pq.ParquetFile(stored)
        schema, groups = _as_meant(opened), map(opened.metadata.row_group, range(opened.num_row_groups))
        sizes = tuple((group.num_rows, group.total_byte_size) for group in groups)
        schema = schemas.setdefault(schema, schema)
        return Footer(file, schema, tuple(schema.names), sizes, _index_columns(opened), _has_legacy_dates(opened))


def _has_legacy_dates(opened: pq.ParquetFile) -> bool:
    """Returns whether the file has dates or timestamps in the legacy calendar.

    Spark 2 and Hive count days before 1582 in the Julian calendar, and so does a later Spark if it is told to.
    """
    notes = opened.metadata.metadata or {}
    is_legacy = (
        notes.keys() & {b"org.apache.spark.legacyDateTime", b"org.apache.spark.legacyINT96"}
        or re.match(rb"2\.|3\.0\.", notes.get(b"org.apache.spark.version", b""))
        or notes.get(b"writer.date.proleptic") == b"false"
    )
    leaves = map(opened.schema.column, range(opened.metadata.num_columns if is_legacy else 0))
    return any(leaf.physical_type == "INT96" or leaf.logical_type.type in ("DATE", "TIMESTAMP") for leaf in leaves)


def _read_by_spark(scanner: Scanner, files: Sequence[File], *, is_legacy: bool) -> DataFrame:
    # Spark heeds these two modes only for files that it did not write itself.
    options = {"datetimeRebaseMode": "LEGACY" if is_legacy else "CORRECTED", "int96RebaseMode": "CORRECTED"}
    with sql.blaming("input.path"):
        schema = scanner.infer(files[:1] if is_legacy else files, "parquet", {"mergeSchema": "true"})
    frame = scanner.scan(files, "parquet", options, schema)
    return sql.select(frame, {PROBLEM: "CAST(NULL AS STRING)"}, keep=True)


def _pieces(footers: Sequence[Footer]) -> tuple[list[Reader], list[Piece]]:
    readers: dict[Any, Reader] = {}
    pieces = []
    for footer in [footer for footer in footers if footer.rows] or footers[:1]:
        if not (reader := readers.get((footer.schema, footer.names))):
            reader = readers[footer.schema, footer.names] = _Reader(footer)
        for number, (rows, size) in enumerate(footer.groups):
            if rows:  # A row group weighs its share of the file's size, or more if it compresses unusually well.
                weight = max(footer.file.size * rows // footer.rows, size // 4, rows)
                pieces.append(Piece(footer.file, reader, number, weight, rows))
    return list(readers.values()), pieces


class _Reader(Reader):
    """Reads Parquet files that share a schema. Each part is the index of a row group."""

    def __init__(self, footer: Footer) -> None:
        if repeated := [name for name, times in Counter(map(str.lower, footer.names)).items() if times > 1]:
            raise DataError(f"{footer.file.location} has several columns named {repeated[0]!r}. Rename all but one.")
        self.stored = dict(zip(footer.names, footer.schema, strict=True))
        self.schema = pa.schema((name, plain_type(field.type)) for name, field in self.stored.items())

    def read(self, file: File, parts: Sequence[int], columns: Sequence[str]) -> Iterator[Columns]:
        fields = {column: self.stored[column] for column in columns}
        with content.as_listed(file) as stored:
            opened = pq.ParquetFile(
                stored,
                # Pre-buffering makes a few large requests to a store. A local file does without it to save memory.
                pre_buffer=not file.location.is_local,
                buffer_size=_BUFFER_BYTES,
                coerce_int96_timestamp_unit="us",  # Nanoseconds would overflow on 9999-12-31.
                page_checksum_verification=True,
            )
            groups = map(opened.metadata.row_group, parts)
            widest = max(group.total_byte_size // max(group.num_rows, 1) for group in groups)
            rows = min(batch_rows(len(columns)), _BATCH_BYTES // (widest + 1) + 1)
            names = [field.name for field in fields.values()]
            for batch in opened.iter_batches(rows, parts, names, use_threads=False):
                arrays = {column: _plain(batch[field.name], field) for column, field in fields.items()}
                yield arrays | {PROBLEM: pa.nulls(len(batch), pa.string())}

    def bounds(self, file: File, parts: Sequence[int], column: str) -> list[Bounds]:
        field = self.stored[column]
        with content.as_listed(file) as stored:
            metadata = pq.read_metadata(stored)
        paths = [metadata.schema.column(leaf).path for leaf in range(metadata.num_columns)]
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type

        def of_group(number: int) -> Bounds:
            statistics = metadata.row_group(number).column(paths.index(field.name)).statistics
            # Other types may sort differently in the file than after conversion to their plain type.
            is_ordered = plain_type(kind) == kind or pa.types.is_timestamp(kind) or kind == pa.large_string()
            if statistics and statistics.has_min_max and is_ordered and paths.count(field.name) == 1:
                with suppress(ValueError, OverflowError, TypeError):
                    low, high = plain(pa.array([statistics.min, statistics.max], kind)).to_pylist()
                    # A float's maximum is unknown, since the statistics omit NaN, which Spark sorts last.
                    return low, None if pa.types.is_floating(kind) else high
            return None, None

        return list(map(of_group, parts))


def _plain(values: pa.Array, meant: pa.Field) -> pa.Array:
    return plain(values if values.type == meant.type else values.cast(meant.type))


def _as_meant(opened: pq.ParquetFile) -> pa.Schema:
    """Returns the file's schema, corrected where pyarrow misreads it.

    pyarrow reads an enum as bytes. It also reads INT96, in which Spark and Hive store instants, as times with no zone.
    """
    leaves = [opened.schema.column(leaf) for leaf in range(opened.metadata.num_columns)]
    if not any(leaf.physical_type == "INT96" or leaf.logical_type.type == "ENUM" for leaf in leaves):
        return opened.schema_arrow.remove_metadata()
    saved = (opened.metadata.metadata or {}).get(b"ARROW:schema")
    written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(saved))) if saved else []
    naive = {field.name for field in written if pa.types.is_timestamp(field.type) and not field.type.tz}
    remaining = iter(leaves)

    def meant(field: pa.Field) -> pa.Field:
        kind = getattr(field.type, "storage_type", field.type)
        if pa.types.is_map(kind):
            return field.with_type(pa.map_(meant(kind.key_field), meant(kind.item_field)))
        if pa.types.is_struct(kind):
            return field.with_type(pa.struct(map(meant, kind)))
        if pa.types.is_nested(kind):
            return field.with_type(pa.large_list(meant(kind.value_field)))
        leaf = next(remaining)
        if leaf.physical_type == "INT96":
            return field.with_type(pa.timestamp("us", None if leaf.path in naive else "UTC"))
        return field.with_type(pa.string()) if leaf.logical_type.type == "ENUM" else field

    return pa.schema(map(meant, opened.schema_arrow))


def _index_columns(opened: pq.ParquetFile) -> tuple[str, ...]:
    """Returns the columns that hold a pandas index. An index that merely counts from 0 is not stored as a column."""
    with suppress(ValueError, LookupError, TypeError):
        return tuple(x for x in json.loads(opened.metadata.metadata[b"pandas"])["index_columns"] if isinstance(x, str))
    return ()
