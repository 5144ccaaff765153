"""Has Spark read exactly the files that were listed, with their partition folders as columns."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import DataType, DateType, LongType, StringType, StructField, StructType

from sparkwide.config.source import Source
from sparkwide.errors import DataError
from sparkwide.sources.formats.listing import common_folder
from sparkwide.sources.formats.rows import FILE
from sparkwide.spark import session, sql
from sparkwide.storage.location import File, Location

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


@dataclass(frozen=True)
class Partition:
    """Where a file lies in a tree of `key=value` folders."""

    root: Location
    values: dict[str, str | None]

    @classmethod
    def of(cls, file: File, below: Location) -> "Partition":
        folder, pairs = file.location.parent, []
        while folder.uri.startswith(f"{below}/") and (pair := re.fullmatch(r"([^=]+)=(.+)", folder.name)):
            pairs.append((unquote(pair[1]), None if pair[2] == _NULL_PARTITION else unquote(pair[2])))
            folder = folder.parent
        return cls(folder, dict(reversed(pairs)))


class Scanner:
    """Makes frames over a source's files, or over any part of them."""

    def __init__(self, spark: SparkSession, source: Source, files: Sequence[File]) -> None:
        self.spark, self.source, self.files = spark, source, tuple(files)
        below = common_folder(source)
        self.partitions = {file: Partition.of(file, below) for file in files}

    def partition_types(self, beside: Collection[str] = ()) -> dict[str, DataType]:
        """The columns that folders add beside a file's own. Spark's own guess would turn 007 into 7."""
        taken = {column.lower() for column in beside}
        values = defaultdict(set)
        for partition in self.partitions.values():
            for key, value in partition.values.items():
                values[key].add(value)
        return {key: _type_of(values[key] - {None}) for key in values if key.lower() not in taken}

    def infer(self, files: Sequence[File], reader: str, options: Mapping[str, str]) -> StructType:
        """The schema that Spark finds in the files themselves."""
        return self._load(files, reader, options, None).schema

    def scan(self, files: Sequence[File], reader: str, options: Mapping[str, str], schema: StructType) -> DataFrame:
        """The columns of `schema`, those of all the source's partition folders, and FILE."""
        types = self.partition_types(beside=schema.names)
        trees = defaultdict(list)
        for file in files:
            partition = self.partitions[file]
            keys = tuple(partition.values) if types else ()
            trees[partition.root if keys else None, keys].append(file)

        frames = []
        for (root, keys), members in trees.items():
            fields = [*schema, *(StructField(key, types[key]) for key in keys if key in types)]
            base = {"basePath": root.for_spark} if root else {}
            frame = self._load(members, reader, {**options, **base}, StructType(fields))
            columns = {column: sql.name(column) for column in schema.names}
            for key, kind in types.items():
                columns[key] = sql.name(key) if key in keys else f"CAST(NULL AS {kind.simpleString()})"
            # The first form slows text by a quarter. The second keeps filters from reaching the scan.
            prunable = keys or reader not in ("csv", "text")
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
    """Unites frames that have the same columns, by halves so that the plan stays shallow."""
    if len(frames) == 1:
        return frames[0]
    half = len(frames) // 2
    return union(frames[:half]).union(union(frames[half:]))


def text_schema(columns: Iterable[str]) -> StructType:
    return StructType([StructField(column, StringType()) for column in columns])


def excerpt(text: str) -> str:
    """SQL for as much of a bad row as a message can hold."""
    return f"IF(length({text}) > 200, concat(left({text}, 200), '...'), {text})"


def _type_of(values: Collection[str | None]) -> DataType:
    if all(_WHOLE_NUMBER.fullmatch(str(value)) for value in values):
        return LongType()
    return DateType() if all(_is_date(str(value)) for value in values) else StringType()


def _is_date(text: str) -> bool:
    try:
        return date.fromisoformat(text).isoformat() == text
    except ValueError:
        return False
