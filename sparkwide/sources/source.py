"""Opens a source of rows, whether it is files, a table, a query or a DataFrame."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from sparkwide.config import Source
from sparkwide.encodings.resolve import find_column, matches
from sparkwide.errors import JobError
from sparkwide.sources import formats, versions
from sparkwide.sources.catalog import open_table
from sparkwide.sources.derive import Kind, derived, kind_of, mentioned, named, needed_by, words
from sparkwide.sources.rows import FrameRows, Rows, visible
from sparkwide.spark import sql
from sparkwide.storage.location import File, Location
from sparkwide.values.spelling import Spelling

SETTINGS = formats.SETTINGS | {
    # The JVM never compiles a method of over 8,000 bytes, which whole-stage code generation would make for a wide row.
    "spark.sql.codegen.maxFields": "24",
    "spark.sql.codegen.hugeMethodLimit": "8000",
    # Spark restates each filter for every combination of its columns' aliases, which for a wide row never ends.
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "32768",
}
"""The session settings that must be in force while a source's rows are planned and evaluated."""

_COLUMNAR = ("parquet", "orc", "hugectr")
_BYTES_A_ROW = 200
_NARROW_COLUMNS, _NARROW_BYTES, _MEASURED_ROWS = 100, 1000, 100


def settings_for_a_table(frame: DataFrame) -> dict[str, str]:
    """Returns session settings that speed up reading a table with narrow rows, or no settings for a wide one.

    Narrow rows reach Python sooner if Spark does not measure its batch after each row. Wide rows need that size limit.
    """
    if len(frame.columns) > _NARROW_COLUMNS:
        return {}
    if sql.collect_arrow(frame.limit(_MEASURED_ROWS)).nbytes > _MEASURED_ROWS * _NARROW_BYTES:
        return {}
    return {
        "spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1),
        "spark.sql.codegen.maxFields": str(_NARROW_COLUMNS),
    }


def rough_text_bytes(file: File) -> int:
    return file.size * (5 if file.location.name.endswith((".gz", ".parquet", ".orc")) else 1)


@dataclass(frozen=True)
class OpenSource:
    """An opened source, with its rows and what is known about its files and its version."""

    settings: Source
    rows: Rows
    files: formats.Rows | None = None
    snapshot: versions.Version = None
    derive: Mapping[str, str] = field(default_factory=dict)
    is_given: bool = False
    reopen: Callable[[Source], "OpenSource"] | None = None
    made: frozenset[str] = frozenset()
    """The columns that transforms have added."""

    @property
    def columns(self) -> list[str]:
        return visible(self.rows.schema.names)

    @cached_property
    def version(self) -> versions.Version:
        if self.files:
            return versions.of_files(self.files.files)
        if self.snapshot or self.is_given:
            return self.snapshot
        frame = self.rows.frame
        if not self.settings.where:
            return versions.of_query(frame)
        needed = needed_by(words([self.settings.where]), self.derive)
        types = {x: self.kind_of(x) for x in mentioned([*needed.values(), self.settings.where], self.columns)}
        return versions.of_query(frame, self.with_sql(needed, types).frame)

    def kind_of(self, column: str) -> Kind:
        """Returns whether the job's SQL sees a column as text, integers or numbers."""
        given = {name.lower(): kind for name, kind in self.settings.types.items()}
        sample = self.files.sample if self.files else None
        first = sample[column] if sample is not None and column in sample.column_names else None
        return given.get(column.lower()) or kind_of(self.rows.schema.field(column).type, first)

    def spelling_of(self, column: str) -> Spelling:
        """Returns what is known of how a column is written before any row is read."""
        spelling = Spelling.of_type(self.rows.schema.field(column).type)
        if column in self.made:
            return spelling
        csv = self.files if self.files and self.files.format == "csv" else None
        delimiter = csv.dialect.get("delimiter", "") if csv else ""
        return spelling.changed(
            missing=self.settings.missing,
            is_csv=bool(csv),
            is_trimmed=len(delimiter) > 1 and " " in delimiter,
            decimal=csv.decimal_marks.get(column.lower()) if csv else None,
        )

    def is_numeric(self, rows: Rows, time_column: str | None) -> bool:
        """Returns whether the time column holds numbers. `rows` are this source's rows, with their derived columns."""
        if time_column is None:
            return False
        column = find_column(time_column, visible(rows.schema.names), "The time column")
        kind = self.kind_of(column) if column in self.columns else kind_of(rows.schema.field(column).type, None)
        return kind != "text"

    def with_sql(self, derive: Mapping[str, str], types: Mapping[str, Kind], only: Iterable[str] | None = None) -> Rows:
        """Returns the rows that meet `where`, with the derived columns added.

        Without a condition or derived columns, rows that pyarrow reads never enter the JVM. If `only` is given, columns
        that are neither in it nor read by the SQL may be left out.
        """
        where, rows = self.settings.where, self.rows
        if not (derive or where):
            return rows
        if isinstance(rows, formats.Rows):
            replaced = mentioned([where], named(derive, self.columns))
            rows = rows.pruned(where) if where and not replaced else rows
            used = [*words([*derive.values(), where]), *(self.columns if only is None else only)]
            rows = FrameRows(rows.frame_of(named(used, self.columns)))
        return FrameRows(derived(rows.frame, derive, types, where, self._reliable_columns))

    def filtered(self) -> Rows:
        """Returns the rows that meet `where`, which may read only the source's own columns."""
        return self.with_sql({}, {name: self.kind_of(name) for name in mentioned([self.settings.where], self.columns)})

    def holding(self, frame: DataFrame) -> "OpenSource":
        """Returns the source with other rows, which have the columns FILE and PROBLEM."""
        return replace(self, rows=FrameRows(frame))

    def having(self, columns: Iterable[str]) -> "OpenSource":
        """Returns the source with any absent `columns` added as nulls, if its format omits missing values.

        JSON and TFRecord omit them, so a column that is missing in every row does not appear at all.
        """
        return self.filled(columns) if self.files and self.files.omits_nulls else self

    def filled(self, columns: Iterable[str]) -> "OpenSource":
        """Returns the source with any absent `columns` added as nulls."""
        if not (absent := [column for column in columns if column.lower() not in map(str.lower, self.columns)]):
            return self
        return self.holding(sql.select(self.rows.frame, dict.fromkeys(absent, "NULL"), keep=True))

    def rough_count(self, filtered: Rows) -> int:
        """Estimates the number of rows. Text files are judged by their size, since counting would read them twice."""
        if self.files and self.files.format not in _COLUMNAR:
            return sum(map(rough_text_bytes, self.files.files)) // _BYTES_A_ROW
        known = self.files.count if self.files and not self.settings.where else None
        return filtered.frame.count() if known is None else known

    def only(self, file: Location) -> "OpenSource":
        """Returns a source that reads only this one of the files, with its rows in order."""
        assert self.files
        assert self.reopen
        single = self.reopen(self.settings.model_copy(update={"path": (str(file),), "format": self.files.format}))
        frame = single.rows.frame.coalesce(1)
        absent = {
            x.name: f"CAST(NULL AS {x.dataType.simpleString()})"
            for x in self.rows.frame.schema
            if x.name not in frame.columns
        }
        return replace(single, rows=FrameRows(sql.select(frame, absent, keep=True)))

    @property
    def _reliable_columns(self) -> set[str]:
        """Returns the columns that are right even in a bad row, so that a condition on them may drop that row."""
        if not self.files or self.files.format in _COLUMNAR:
            return set(self.columns)
        return set(re.findall(r"/([^/=]+)=", self.files.files[0].location.uri))


def open_source(
    spark: SparkSession,
    source: Source,
    numbers: Collection[str],
    derive: Mapping[str, str],
    optional: Collection[str] = (),
) -> OpenSource:
    """Opens the files, query or table that `source` names.

    `numbers` holds column names or globs. In CSV, those columns and any that the SQL reads may have a decimal comma,
    and a file may lack the `optional` columns.
    """
    if source.is_files:
        in_sql = words([*derive.values(), source.where])

        def numeric(column: str) -> bool:
            return column.lower() in in_sql or any(matches(column, pattern) for pattern in numbers)

        rows = formats.read(spark, source, numeric=numeric, optional=optional)
        reopen = partial(open_source, spark, numbers=numbers, derive=derive, optional=optional)
        return OpenSource(source, rows, rows, reopen=reopen)
    if source.sql:
        with sql.blaming("input.sql"):
            return OpenSource(source, _rows_of(spark.sql(source.sql)), derive=derive)
    if not source.origin:
        raise JobError("[input] needs a path, a table or sql.")
    frame, snapshot = open_table(spark, source)
    return OpenSource(source, _rows_of(frame), snapshot=snapshot, derive=derive)


def given(source: Source, frame: DataFrame) -> OpenSource:
    """Returns a source that reads the user's DataFrame instead of the rows that `source` names."""
    return OpenSource(source, _rows_of(frame), is_given=True)


def _rows_of(frame: DataFrame) -> Rows:
    """Wraps a DataFrame, with year-month intervals as text. Arrow has no type for them, and no encoding needs one."""
    odd = [x.name for x in frame.schema if isinstance(x.dataType, T.YearMonthIntervalType)]
    return FrameRows.of(
        sql.select(frame, {x: f"CAST({sql.name(x)} AS STRING)" for x in odd}, keep=True) if odd else frame
    )
