"""Runs a look-up in Spark. Joins, aggregates and histories differ only in where their timelines come from."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkwide.encodings.resolve import find_column
from sparkwide.errors import JobError
from sparkwide.online.lookup import AS_OF, Lookup, Timing
from sparkwide.online.timeline import OPEN_SHARDS, PLACE, Timeline, as_arrow, places_of
from sparkwide.sources.clock import Clock
from sparkwide.sources.derive import named
from sparkwide.sources.rows import FrameRows, Rows
from sparkwide.sources.source import OpenSource
from sparkwide.spark import sql
from sparkwide.transforms.context import Context
from sparkwide.transforms.extending import ExtendedRows, Extension
from sparkwide.transforms.transform import Request, Transform
from sparkwide.values.column import Columns
from sparkwide.values.times import length_of_a_second

_JUDGED_TIMES = 1000


class LookupTransform(Lookup, Transform):
    @property
    def title(self) -> str:
        """The section of the job that messages name."""
        return self.kind

    @abstractmethod
    def timeline(self, request: Request) -> Timeline | None:
        """Returns the timeline of the job's log or side table, or None if the job has none."""

    def timeline_for(self, request: Request) -> Timeline:
        """Returns the job's timeline, or else that of the model's bundle."""
        context = request.context
        timeline = self.timeline(request) if context.given_job else None
        if timeline is None and context.model:
            timeline = context.model.timeline_of(self)
        if timeline is None:
            raise JobError(
                f"The rows lack the column {next(iter(self.makes))!r}, and the model holds nothing to make it from. "
                "Supply it, or score with a job that names the event log in [input]."
            )
        return timeline

    def for_training(self, source: OpenSource, request: Request) -> OpenSource:
        if taken := named(source.columns, self.makes):
            raise JobError(f"{self.title} adds the column {taken[0]!r}, but the rows have one already. Rename either.")
        if self.timing:
            find_column(self.timing.column, source.columns, self.title)
        return self._applied(source, request, list(self.makes), is_training=True)

    def for_scoring(self, source: OpenSource, request: Request) -> OpenSource:
        supplied = {name: own for name in named(request.columns, self.hashed) for own in named([name], source.columns)}

        def hash_supplied(columns: Columns) -> Mapping[str, pa.Array]:
            return {own: self.hashed[name](columns, own) for name, own in supplied.items()}

        if supplied:
            spellings = request.context.model.encoder.spellings if request.context.model else {}
            hashing = Extension(hash_supplied, list(supplied.values()), spellings)
            source = replace(source, rows=ExtendedRows.of(source.rows, hashing))
        lacking = self.lacking(source, request.columns)
        return self._applied(source, request, lacking, is_training=False) if lacking else source

    def added(
        self, timeline: Timeline, columns: Columns, names: Sequence[str], is_training: bool
    ) -> dict[str, pa.Array]:
        """Returns the columns that a batch of rows gets, in a Spark task."""
        return self.look_up(timeline, columns, names)

    def _applied(self, source: OpenSource, request: Request, names: Sequence[str], *, is_training: bool) -> OpenSource:
        context, timeline = request.context, self.timeline_for(request)
        reads = [find_column(column, source.columns, self.title) for column in self.key]
        reads += named([self.timing.column] if self.timing else [], source.columns)
        reads += named(self.checked_columns if is_training else (), source.columns)
        spellings, rows = context.spellings(source, reads), source.rows
        reads = list(dict.fromkeys([*reads, *named([AS_OF], rows.schema.names)]))
        if len(timeline.manifest.shards) > OPEN_SHARDS and not rows.frame.isStreaming:
            rows = FrameRows(self._in_order(rows, timeline, Extension(dict, reads, spellings)))  # type: ignore[arg-type]
        extension = Extension(lambda columns: self.added(timeline, columns, names, is_training), reads, spellings)
        return replace(source, rows=ExtendedRows.of(rows, extension), made=source.made | set(names))

    @property
    def checked_columns(self) -> Collection[str]:
        """The further columns of a training row that `added` reads."""
        return ()

    def _in_order(self, rows: Rows, timeline: Timeline, reading: Extension) -> DataFrame:
        """Sorts rows as a large timeline is sorted, so that a task reads few shards. A frequent key is cut by time."""

        def places(columns: Columns) -> Mapping[str, pa.Array]:
            keys, _, moments = self.asked(timeline, columns)
            return {PLACE: as_arrow(places_of(keys, moments)).cast(pa.binary())}

        placed = ExtendedRows.of(rows, reading._replace(function=places)).frame.withColumn(f"{PLACE}_tie", F.rand(0))
        ranges = placed.repartitionByRange(len(timeline.manifest.shards), PLACE, f"{PLACE}_tie")
        return ranges.sortWithinPartitions(PLACE).drop(PLACE, f"{PLACE}_tie")


def timing_of(source: OpenSource, context: Context, column: str, *, needs_unit: bool = False) -> Timing:
    """Returns how to read a column of times. With `needs_unit`, the first rows tell the unit of a column of numbers."""
    column = find_column(column, source.columns, "The time column")
    clock = Clock.of(context.job, source, source.rows, column)
    second = None if clock.is_numeric else 1.0
    if clock.is_numeric and needs_unit:
        first = source.rows.frame.selectExpr(f"try_cast({sql.name(column)} AS DOUBLE) AS moment").limit(_JUDGED_TIMES)
        second = length_of_a_second(first.selectExpr("median(moment)").collect()[0][0] or 1e9)
    return Timing(column=column, is_numeric=clock.is_numeric, time_format=clock.time_format, second=second)
