"""Defines the transform of `[[aggregate]]`."""

import math
from collections.abc import Sequence
from typing import Self

from sparkwide.config import Job
from sparkwide.errors import JobError
from sparkwide.online.aggregate import Aggregate
from sparkwide.sources.derive import needed_by, words
from sparkwide.sources.source import OpenSource
from sparkwide.tasks import TASKS
from sparkwide.transforms.context import Context
from sparkwide.transforms.events import EventLookup
from sparkwide.transforms.lookup import timing_of

_DAY = 86_400


class AggregateTransform(Aggregate, EventLookup):
    @classmethod
    def of(cls, context: Context) -> Sequence[Self]:
        job, found = context.job, []
        labels = {label.column.lower(): label for label in job.every_label}
        for settings in job.aggregate:
            own = {name: labels[name.lower()] for name in settings.sum if name.lower() in labels}
            if classes := [name for name, label in own.items() if TASKS[label.objective].COUNTS_CLASSES]:
                raise JobError(f"aggregate.sum: {classes[0]!r} holds classes. Sum a [derive] column that marks one.")
            if outcomes := [name for name in settings.by if _is_made_from(job, name, set(labels))]:
                raise JobError(f"aggregate.by: {outcomes[0]!r} is made from the label, which it would give away.")
            found.append(
                cls(
                    settings=settings,
                    key=settings.by,
                    makes=dict.fromkeys(settings.columns),
                    reads=dict.fromkeys(settings.columns, (*settings.by, job.lookup_time or "")),
                    lengths=(),
                    labels=own,
                    late=[name for name in settings.sum if _is_made_from(job, name, _late_columns(job))],
                )
            )
        return found

    def fitted(self, source: OpenSource, context: Context) -> Self:
        job = context.job
        timing = timing_of(source, context, job.lookup_time or "", needs_unit=True)
        if not timing.second and (durations := [x for x in self.settings.windows if isinstance(x, str)]):
            raise JobError(
                f"aggregate.windows has {durations[0]!r}, but {timing.column!r} holds numbers that are no times since "
                "1970. Give the windows as plain numbers in its unit, or make a time of it with [derive]."
            )
        arrival = timing.changed(column=job.label_time) if self.late else None
        return self.changed(timing=timing, lengths=self.settings.lengths(timing.second or 1), arrival=arrival)

    @property
    def trains_on(self) -> list[str]:
        return [*self.inputs_of(self.makes), *self.settings.sum, *(x.time for x in self.labels.values() if x.time)]

    @property
    def event_columns(self) -> list[str]:
        return [*self.key, *self.settings.sum, *(x.column for x in (self.timing, self.arrival) if x)]

    @property
    def days_back(self) -> int:
        second = self.timing and self.timing.second
        return math.ceil(max(self.lengths) / second / _DAY) if second else 0


def _late_columns(job: Job) -> set[str]:
    """Returns the late label, its time, and the labels that follow it in a funnel."""
    late: set[str] = set()
    for label in job.every_label:
        if label.time or (label.given or "").lower() in late:
            late |= {column.lower() for column in (label.column, label.time) if column}
    return late


def _is_made_from(job: Job, column: str, sources: set[str]) -> bool:
    return bool({column.lower(), *words(needed_by([column], job.derive).values())} & sources)
