"""Defines the transform of `[history]`."""

from collections.abc import Collection, Sequence
from typing import Self

import pyarrow as pa

from sparkwide.encodings.resolve import find_column
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.errors import JobError
from sparkwide.online.history import OWN_EVENTS, History
from sparkwide.online.timeline import Timeline
from sparkwide.sources.derive import named
from sparkwide.sources.formats import PROBLEM
from sparkwide.sources.source import OpenSource
from sparkwide.spark import sql
from sparkwide.transforms.context import Context
from sparkwide.transforms.events import EventLookup
from sparkwide.transforms.lookup import timing_of
from sparkwide.transforms.transform import Request, Transform, for_scoring
from sparkwide.transforms.usage import Usage
from sparkwide.values.column import Columns


class HistoryTransform(History, EventLookup):
    """A row to score gets its user's events from the job's input, and is no event itself."""

    @classmethod
    def of(cls, context: Context) -> Sequence[Self]:
        job = context.job
        if not (settings := job.history):
            return []
        if job.label_time and (late := named(settings.attributes, job.outcome_columns)):
            raise JobError(f"history.attributes: {late[0]!r} is known only later. Sum it in an [[aggregate]] instead.")
        makes = [f"{column}_history" for column in (settings.item, *settings.attributes)]
        reads = dict.fromkeys(makes, (settings.user, settings.time))
        remembers = OWN_EVENTS * job.recommends
        return [
            cls(settings=settings, key=[settings.user], makes=dict.fromkeys(makes), reads=reads, remembers=remembers)
        ]

    def fitted(self, source: OpenSource, context: Context) -> Self:
        usage, schema = Usage(context.job), source.rows.schema
        types = {x: schema.field(find_column(x, source.columns, "history")).type for x in self.described.values()}
        hashed = {name: usage.hashing(name, types[column], like=column) for name, column in self.described.items()}
        timing = timing_of(source, context, self.settings.time, needs_unit=context.job.recommends)
        return self.changed(timing=timing, hashed={name: hashing for name, hashing in hashed.items() if hashing})

    @property
    def event_columns(self) -> list[str]:
        return [self.settings.user, self.settings.time, *self.described.values()]

    @property
    def checked_columns(self) -> Collection[str]:
        return [self.settings.item]

    def added(
        self, timeline: Timeline, columns: Columns, names: Sequence[str], is_training: bool
    ) -> dict[str, pa.Array]:
        for column in (columns[self.settings.user], columns[self.settings.item]) if is_training else ():
            column.flag(column.values.is_null(), "which an event must have")
        return self.look_up(timeline, columns, names)

    def for_training(self, source: OpenSource, request: Request) -> OpenSource:
        source = super().for_training(source, request)
        if not self.settings.min_length:
            return source
        is_long_enough = f"size({sql.name(next(iter(self.makes)))}) >= {self.settings.min_length}"
        return source.holding(source.rows.frame.where(f"{is_long_enough} OR {PROBLEM} IS NOT NULL"))

    def for_scoring(self, source: OpenSource, request: Request) -> OpenSource:
        context = request.context
        if self.timing or not (self.lacking(source, request.columns) and context.logs):
            return super().for_scoring(source, request)
        # The model does not say how to read the times, so the log must.
        log = for_scoring(request.earlier, context.logs[0], context, self.event_columns)
        return self.changed(timing=timing_of(log, context, self.settings.time)).for_scoring(source, request)

    def adjusted(self, feature: FeatureSpec, steps: Sequence[Transform]) -> FeatureSpec:
        """A history that is passed to the model later must be cut to the same length as in training."""
        longest = self.settings.max_length
        if feature.is_bag and named(feature.columns[:1], self.makes):
            return feature.changed(max_length=min(feature.max_length or longest, longest))
        return feature


def history_among(steps: Sequence[Transform]) -> HistoryTransform:
    return next(step for step in steps if isinstance(step, HistoryTransform))


def events_of(steps: Sequence[Transform], context: Context) -> Timeline:
    """Returns the timeline of the history among these steps."""
    history = history_among(steps)
    return history.timeline_for(Request(context, steps[: steps.index(history)]))
