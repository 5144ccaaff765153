"""Opens a source of rows, whatever its kind."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

from pyspark.sql import DataFrame, SparkSession

from sparkwide.config import Source
from sparkwide.encodings.resolve import find_column, matches
from sparkwide.errors import JobError
from sparkwide.sources import formats, versions
from sparkwide.sources.derive import Kind, kind_of, words
from sparkwide.sources.formats import FILE, PROBLEM, Rows
from sparkwide.spark import sql
from sparkwide.storage.location import File, Location

SETTINGS = formats.SETTINGS | {
    # The JVM never compiles a method of over 8,000 bytes, and a wide row's whole stage would be one.
    "spark.sql.codegen.maxFields": "24",
    "spark.sql.codegen.hugeMethodLimit": "8000",
    # Spark restates each filter for every combination of its columns' aliases, which for a wide row never ends.
    "spark.sql.constraintPropagation.enabled": "false",
}
"""Session settings to hold while a source's rows are planned and evaluated."""

_HIDDEN = "_sparkwide_"
_COLUMNAR = ("parquet", "orc", "hugectr")
_BYTES_A_ROW = 200


def visible(frame: DataFrame) -> list[str]:
    return [column for column in frame.columns if not column.startswith(_HIDDEN)]


def rough_text_bytes(file: File) -> int:
    return file.size * (5 if file.location.name.endswith((".gz", ".parquet", ".orc")) else 1)


@dataclass(frozen=True)
class Opened:
    source: Source
    frame: DataFrame
    """The data's columns, FILE and PROBLEM."""
    files: Rows | None = None
    snapshot: int | None = None
    is_given: bool = False
    reopen: Callable[[Source], "Opened"] | None = None

    @cached_property
    def version(self) -> versions.Version:
        if self.files:
            return versions.of_files(self.files.files)
        if self.snapshot is not None:
            return {"snapshot": self.snapshot}
        return None if self.is_given else versions.of_query(self.frame)

    @property
    def partition_columns(self) -> set[str]:
        if not self.files or self.files.format in _COLUMNAR:
            return set(self.frame.columns)  # no row can be bad yet, so every condition may be pushed down
        return set(re.findall(r"/([^/=]+)=", self.files.files[0].location.uri))

    def kind_of(self, column: str) -> Kind:
        """What the job's SQL sees in a column."""
        given = {find_column(name, self.frame.columns, "input.types"): kind for name, kind in self.source.types.items()}
        sample = self.files.sample if self.files else None
        first = sample[column] if sample is not None and column in sample.column_names else None
        return given.get(column) or kind_of(self.frame.schema[column].dataType, first)

    def is_numeric(self, rows: DataFrame, time_column: str | None) -> bool:
        """`rows` are this source's, with their derived columns."""
        if time_column is None:
            return False
        column = find_column(time_column, visible(rows), "The time column")
        kind = self.kind_of(column) if column in self.frame.columns else kind_of(rows.schema[column].dataType, None)
        return kind != "text"

    def rough_rows(self, filtered: DataFrame) -> int:
        """Text is judged by its size, since counting it would mean reading it twice."""
        if not self.files or self.files.format in _COLUMNAR:
            return filtered.count()
        return sum(map(rough_text_bytes, self.files.files)) // _BYTES_A_ROW

    def only(self, file: Location) -> "Opened":
        """One of the files, with its rows in order."""
        assert self.files
        assert self.reopen
        source = self.source.model_copy(update={"path": (str(file),), "format": self.files.format})
        single = self.reopen(source)
        absent = {
            f.name: f"CAST(NULL AS {f.dataType.simpleString()})"
            for f in self.frame.schema
            if f.name not in single.frame.columns
        }
        return Opened(source, sql.select(single.frame.coalesce(1), absent, keep=True), single.files)


def open_source(
    spark: SparkSession,
    source: Source,
    numbers: Collection[str],
    derive: Mapping[str, str],
    optional: Collection[str] = (),
) -> Opened:
    """`numbers` are names or globs. In text, those columns and any that SQL reads may have a decimal comma."""
    if source.path:
        in_sql = words([*derive.values(), source.where])

        def numeric(column: str) -> bool:
            return column.lower() in in_sql or any(matches(column, pattern) for pattern in numbers)

        rows = formats.read(spark, source, numeric=numeric, optional=optional)
        reopen = partial(open_source, spark, numbers=numbers, derive=derive, optional=optional)
        return Opened(source, rows.frame, rows, reopen=reopen)
    if source.sql:
        with sql.blaming("input.sql"):
            return Opened(source, _marked(spark.sql(source.sql)))
    if not source.table:
        raise JobError("[input] needs a path, a table or sql.")
    with sql.blaming("input.table"):
        table = sql.table_name(source.table)
        spark.catalog.refreshTable(table)
        snapshot = versions.newest_snapshot(spark, table) if source.version is None else source.version
        frame = spark.table(table) if snapshot is None else spark.sql(f"SELECT * FROM {table} VERSION AS OF {snapshot}")
        return Opened(source, _marked(frame), snapshot=snapshot)


def given(source: Source, frame: DataFrame) -> Opened:
    """A DataFrame of the user's, in place of the source's own rows."""
    return Opened(source, _marked(frame), is_given=True)


def _marked(frame: DataFrame) -> DataFrame:
    return frame.selectExpr("*", f"CAST(NULL AS STRING) AS {FILE}", f"CAST(NULL AS STRING) AS {PROBLEM}")
