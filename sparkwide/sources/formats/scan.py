"""Makes Spark read exactly the files that were listed, with their partition folders as columns."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StringType, StructField, StructType

from sparkwide.config.source import Source
from sparkwide.errors import DataError
from sparkwide.sources.formats import content
from sparkwide.sources.formats.partitions import Partitions
from sparkwide.sources.formats.rows import FILE, PROBLEM, RAW
from sparkwide.sources.formats.widening import common_schema, widened
from sparkwide.spark import session, sql
from sparkwide.spark.arrow import map_batches, schema_of, spark_schema
from sparkwide.storage.location import File
from sparkwide.values.types import plain

K = TypeVar("K")

# Spark fails on an empty partition value, and reads percent-encoded UTF-8 as Latin-1.
_MISREAD = re.compile(r"=(/|[^/]*%[89A-F])")


class Scanner:
    """Makes DataFrames that read a source's files, or any subset of them."""

    def __init__(self, spark: SparkSession, source: Source, files: Sequence[File]) -> None:
        self.spark, self.source, self.files = spark, source, tuple(files)
        self.partitions = Partitions(source, files)

    def grouped(self, look: Callable[[File], K]) -> dict[K, list[File]]:
        """Groups the files by what `look` returns for each."""
        groups = defaultdict(list)
        for file, found in zip(self.files, content.for_each(self.files, look), strict=True):
            groups[found].append(file)
        return groups

    def infer(self, files: Sequence[File], reader: str, options: Mapping[str, str]) -> StructType:
        """Returns the schema that Spark infers from the files themselves, without partition columns."""
        return self._load(files, reader, {**options, "recursiveFileLookup": "true"}, None).schema

    def scan(self, files: Sequence[File], reader: str, options: Mapping[str, str], schema: StructType) -> DataFrame:
        """Returns a DataFrame with the columns of `schema`, all of the source's partition columns, and FILE."""
        types = {f.name: f.dataType for f in spark_schema(pa.schema(self.partitions.types(beside=schema.names)))}
        trees: dict[tuple[Any, ...], list[File]] = defaultdict(list)
        for file in files:
            values = self.partitions.values[file] if types else {}
            if _MISREAD.search(file.location.uri):
                trees[None, (), tuple(values.items())].append(file)
            else:
                trees[self.partitions.roots[file] if values else None, tuple(values), ()].append(file)

        frames = []
        for (root, keys, constants), members in trees.items():
            fields = [*schema, *(StructField(key, types[key]) for key in keys if key in types)]
            base = {"basePath": root.for_spark} if root else {"recursiveFileLookup": "true"}
            frame = self._load(members, reader, {**options, **base}, StructType(fields))
            columns = {column: sql.name(column) for column in schema.names}
            texts = {key: sql.literal(value) for key, value in constants if value is not None}
            for key, kind in types.items():
                columns[key] = (
                    sql.name(key) if key in keys else f"CAST({texts.get(key, 'NULL')} AS {kind.simpleString()})"
                )
            # Reading `_metadata` slows text by a quarter, but `input_file_name()` keeps filters from reaching the scan.
            prunable = keys or reader != "text"
            columns[FILE] = "_metadata.file_path" if prunable else "input_file_name()"
            frames.append(sql.select(frame, columns))
        return union(frames)

    def _load(
        self, files: Sequence[File], reader: str, options: Mapping[str, str], schema: StructType | None
    ) -> DataFrame:
        for file in files:
            if file.location.name.startswith(("_", ".")):
                raise DataError(f"Spark passes over names that start with _ or a dot. Rename {file.location}.")
        # Beyond this many paths Spark lists them in a job of a task each, which pays only on a remote store.
        local = all(file.location.is_local for file in files)
        listing = {"spark.sql.sources.parallelPartitionDiscovery.threshold": str(len(files))} if local else {}
        every_row = {"ignoreCorruptFiles": "false", "ignoreMissingFiles": "false"}
        with session.settings(self.spark, listing):
            paths = [file.location.for_spark_reader for file in files]
            return self.spark.read.load(paths, reader, schema, **options, **every_row)


def union(frames: Sequence[DataFrame]) -> DataFrame:
    """Concatenates DataFrames that have the same columns, by halves so that the query plan stays shallow."""
    if len(frames) == 1:
        return frames[0]
    half = len(frames) // 2
    return union(frames[:half]).union(union(frames[half:]))


def union_by_name(frames: Sequence[DataFrame]) -> DataFrame:
    """Concatenates DataFrames whose columns may differ in name and type. A missing column is filled with nulls."""
    if len(frames) == 1:
        return frames[0]
    schemas = [schema_of(frame) for frame in frames]
    common = pa.schema(sorted(common_schema(schemas), key=lambda field: field.name in (FILE, PROBLEM)))
    alike = []
    for frame, schema in zip(frames, schemas, strict=True):
        own = {field.name.lower(): field for field in schema}
        chosen = [own.get(field.name.lower()) for field in common]
        frame = sql.select(
            frame, {a.name: sql.name(b.name) if b else "NULL" for a, b in zip(common, chosen, strict=True)}
        )
        if any(b and a.type != b.type for a, b in zip(common, chosen, strict=True)):
            frame = map_batches(frame, partial(_widened, schema=common), common.names, common)
        alike.append(frame)
    return union(alike)


def _widened(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield pa.record_batch([widened(plain(batch[field.name]), field) for field in schema], schema.names)


def text_schema(columns: Iterable[str]) -> StructType:
    return StructType([StructField(column, StringType()) for column in columns])


def problem(fault: str, text: str) -> str:
    """Returns SQL for the PROBLEM of a row that could not be parsed. Both arguments are SQL too."""
    return f"concat({fault}, chr({ord(RAW)}), {text})"
