"""Makes the timeline of a job's log, for aggregates and histories.

A daily run starts from the timeline of the day before, and reads only the days that it lacks or that have changed.
"""

import math
import uuid
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, Observation
from pyspark.sql import functions as F

from sparkwide.config import Job
from sparkwide.encodings.resolve import find_column
from sparkwide.errors import DataError, JobError, NoFiles, NoRows
from sparkwide.online.lookup import PASSING
from sparkwide.online.timeline import Timeline, TimelineManifest
from sparkwide.progress import log
from sparkwide.sources import formats, versions
from sparkwide.sources.clock import Clock
from sparkwide.sources.derive import named
from sparkwide.sources.rows import columns_of
from sparkwide.sources.source import OpenSource
from sparkwide.spark import failures, sql
from sparkwide.spark.arrow import schema_of
from sparkwide.storage import dates
from sparkwide.storage.fingerprints import fingerprint
from sparkwide.storage.location import Location
from sparkwide.storage.publishing import publishing
from sparkwide.transforms.context import Context
from sparkwide.transforms.lookup import LookupTransform
from sparkwide.transforms.places import daily_folder, workdir_folder
from sparkwide.transforms.shards import entries_of, sendable, write_shards
from sparkwide.transforms.transform import Request, Transform, for_scoring

_INPUT, _ROW, _HAPPENED = "_sparkwide_input", "_sparkwide_row", f"{PASSING}happened"
_READ = "read"  # This stands for the version of a day that has no files to tell a change by.


class EventLookup(LookupTransform):
    """A look-up whose entries are the rows of the job's own log."""

    READS_LOG = True

    @property
    @abstractmethod
    def event_columns(self) -> list[str]:
        """The columns of the log that `entries` reads."""

    @property
    def days_back(self) -> int:
        """How many earlier days a row must see whole."""
        return 0

    @property
    def trains_on(self) -> list[str]:
        return self.event_columns

    def timeline(self, request: Request) -> Timeline | None:
        context = request.context.of_the_run or request.context
        if context.logs and self.definition not in context.timelines:
            context.timelines[self.definition] = _Update(self, request.earlier, context).timeline()
        return context.timelines.get(self.definition)


class _Read(NamedTuple):
    """The entries of one input, and what is known of their times."""

    entries: DataFrame
    size: int
    end: float | None


@dataclass(frozen=True)
class _Update:
    lookup: EventLookup
    earlier: Sequence[Transform]
    context: Context

    def timeline(self) -> Timeline:
        context, job = self.context, self.context.job
        own = [source.version for source in context.logs]
        context.versions["earlier days"] = {"days": fingerprint(self._days)} if all(own) else None
        sources = [version or uuid.uuid4().hex for version in own]
        identity = fingerprint(job.input, job.derive, job.join, sources, self._days)
        root = self._folder(job.as_of)
        if (found := Timeline.find(root)) is not None and found.manifest.fingerprint == identity:
            return found
        with publishing(root, TimelineManifest.FILE) as draft:
            manifest = self._write(draft, identity)
            (draft / "_entries").delete()
            manifest.write(draft)
        return Timeline(root, manifest)

    def _write(self, draft: Location, identity: str) -> TimelineManifest:
        job, base = self.context.job, self._base
        before = base.manifest if base is not None else TimelineManifest(fingerprint="", shards=())
        today = _number_of(job.as_of) if self._days else before.newest_input + 1
        own = [self._read(self.context, source, today, draft) for source in self.context.logs]
        reads, days = dict.fromkeys([today], own), {x: before.days[x] for x in self._days if x in before.days}
        for date, version in self._days.items():
            has_news = version and (version != days.get(date) or (version == _READ and job.label_time))
            read = self._read_day(date, draft, schema_of(own[0].entries)) if has_news else None
            if version and read and read.size:
                reads[_number_of(date)], days[date] = [read], version
        every = [read for own in reads.values() for read in own]
        frames, count = [read.entries for read in every], sum(read.size for read in every)
        first_day = next(iter(self._days), job.as_of or "")
        horizons = [end for date, end in before.ends.items() if dates.is_before(date, self._first_day_relearned)]
        horizon = max(filter(None, [*horizons, before.horizon]), default=None)
        if base is not None:
            kept = entries_of(self.context.spark, self.lookup, base, horizon, schema_of(frames[0]))
            frames, count = [*frames, kept.where(~F.col(_INPUT).isin(list(reads)))], count + len(base)
        entries = reduce(lambda first, other: first.unionByName(other, allowMissingColumns=True), frames)
        if base is not None or len(reads) > 1:  # Inputs may overlap, and then the newest has a row's true labels.
            newest = f"max({_INPUT}) OVER (PARTITION BY {_ROW})"
            entries = entries.selectExpr("*", f"{newest} AS _newest").where(f"{_INPUT} = _newest").drop("_newest")
        end = max((x for x in (before.end, *(read.end for read in every)) if x is not None), default=None)
        ends = {date: x for date, x in before.ends.items() if not dates.is_before(date, first_day)}
        return TimelineManifest(
            fingerprint=identity,
            shards=write_shards(self.lookup, entries.drop(_HAPPENED), count, draft, splits_ties=True),
            end=end,
            horizon=horizon,
            days=days | ({job.as_of: _version_of(job) or _READ} if job.as_of and self._days else {}),
            ends=ends | ({job.as_of: end} if job.as_of and end is not None else {}),
            newest_input=max(today, before.newest_input),
            row_columns=self._row_columns,
        )

    def _read_day(self, date: str, draft: Location, schema: pa.Schema) -> _Read | None:
        """Reads an earlier day. One that cannot be read is left out, so that it does not fail every later run."""
        context = replace(self.context, given_job=(job := self.context.job.on(date)), timelines=self.context.timelines)
        assert job
        try:
            with failures.translated():
                return self._read(context, context.open(job.input), _number_of(date), draft, schema)
        except (NoFiles, NoRows):
            return None
        except (DataError, JobError) as error:
            log.warning("The rows of %s are left out of the %s. %s", date, self.lookup.title, error)
            return None

    def _read(
        self, context: Context, source: OpenSource, number: int, draft: Location, schema: pa.Schema | None = None
    ) -> _Read:
        """Saves an input's entries, so that sorting them does not read the input several times."""
        lookup, timing = self.lookup, self.lookup.timing
        assert timing
        steps = [step.on_the_log(context) for step in self.earlier]
        source = for_scoring(steps, source, context, [*lookup.event_columns, *self._row_columns], keeps_all=False)
        read = [find_column(column, source.columns, lookup.title) for column in lookup.event_columns]
        content = named(self._row_columns, source.columns)
        spellings, read = context.spellings(source, read), list(dict.fromkeys([*read, *content]))

        def entries_of(batch: pa.RecordBatch) -> pa.RecordBatch:
            columns = columns_of(batch)
            columns.spellings = spellings
            rows, found = lookup.entries(columns)
            found |= {_ROW: columns.digest(content).view(np.int64)[rows], _HAPPENED: timing.moments(columns)[rows]}
            return pa.record_batch(found | {_INPUT: np.full(len(rows), number)}).filter(columns.checks.is_valid[rows])

        def each(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            return (entries_of(batch).cast(wanted) for batch in batches)

        nothing = pa.RecordBatch.from_pylist([], pa.schema(map(source.rows.schema.field, read)))
        wanted, seen = schema or sendable(entries_of(nothing).schema), Observation()
        folder, entries = draft / "_entries" / uuid.uuid4().hex, source.rows.map(each, read, wanted)
        # Spark 3.5 cannot hand an observed array to Python, so each percentile is a figure of its own.
        early, late = (f"percentile_approx({_HAPPENED}, {share}, 200)" for share in (0.05, 0.95))
        figures = sql.aliased(count="count(1)", end=f"max({_HAPPENED})", early=early, late=late)
        positional = [f"c{place}" for place in range(len(wanted))]
        entries.observe(seen, *figures).toDF(*positional).write.parquet(folder.for_spark)
        saved = context.spark.read.schema(entries.toDF(*positional).schema).parquet(folder.for_spark_reader)
        saved, found = saved.toDF(*wanted.names), sql.observed(seen)
        if not found.get("count"):
            return _Read(saved, 0, None)
        usual = np.array([found["early"], found["late"]])
        clock = Clock(timing.column, timing.is_numeric, None).fitted(usual, context.job.as_of)
        if clock.plausible and found["end"] > clock.plausible[1]:
            found["end"] = saved.where(F.col(_HAPPENED) <= clock.plausible[1]).agg(F.max(_HAPPENED)).collect()[0][0]
        return _Read(saved, found["count"], found["end"])

    @cached_property
    def _row_columns(self) -> list[str]:
        columns = self.context.logs[0].columns
        earlier = self._base.manifest.row_columns if self._base is not None else ()
        outcomes = named(self.context.job.outcome_columns, columns)
        is_usable = earlier and len(named(earlier, columns)) == len(earlier)
        return list(earlier) if is_usable else [column for column in columns if column not in outcomes]

    @cached_property
    def _base(self) -> Timeline | None:
        """The timeline to start from: that of the newest earlier day, or else the parent's."""
        today, store = _named(self.context.job.as_of or ""), daily_folder(self.context)
        stored = [folder.name for folder in store.children() if dates.end_of(folder.name)] if store else []
        for date in reversed(dates.in_order(stored)):
            if (
                store
                and dates.is_before(date, today)
                and (found := Timeline.find(store / date / self._name)) is not None
            ):
                return found
        return self.context.parent.timeline_of(self.lookup) if self.context.parent else None

    @cached_property
    def _days(self) -> dict[str, str | None]:
        """The version of each earlier day that the run's rows may see, in order. It is None for a day with no files."""
        job = self.context.job
        if not (job.as_of and job.on(job.as_of)):
            return {}
        calendar = dates.days_ending(job.as_of, max(job.days_relearned + self.lookup.days_back, job.DAYS_BACK)) or []
        return {date: _version_of(day) for date in calendar[:-1] if (day := job.on(date))}

    @property
    def _first_day_relearned(self) -> str:
        job = self.context.job
        return (dates.days_ending(job.as_of or "", job.days_relearned + 1) or [job.as_of or ""])[0]

    @property
    def _name(self) -> str:
        return fingerprint(self.lookup.definition, len(self.context.logs))

    def _folder(self, date: str | None) -> Location:
        store = daily_folder(self.context)
        return (
            store / _named(date) / self._name
            if store and date and not self.context.scratch
            else workdir_folder(self.context) / self._name
        )


def _version_of(job: Job) -> str | None:
    if not job.input.is_files or (job.input.where and job.input.path == job.on("1970-01-01").input.path):  # type: ignore[union-attr]
        return _READ
    with suppress(NoFiles, NoRows):
        return fingerprint(versions.of_files(formats.list_files(job.input)))
    return None


def _number_of(date: str | None) -> int:
    return math.floor(dates.end_of(date or "") or 0)


def _named(date: str) -> str:
    return date.replace("/", "-")
