"""Holds what transforms draw on besides the rows themselves: the job's log and side tables, and earlier timelines."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from pyspark.sql import SparkSession

from sparkwide.config import Job, Join, Source
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.registry import ENCODINGS
from sparkwide.errors import DataError, JobError
from sparkwide.online.completion import Completer
from sparkwide.online.lookup import Lookup
from sparkwide.online.timeline import Timeline
from sparkwide.sources.source import OpenSource, open_source
from sparkwide.sources.versions import Version
from sparkwide.storage.location import Location
from sparkwide.tasks import TASKS
from sparkwide.values.spelling import Spelling


class Remembered(NamedTuple):
    """A trained model's encoder, and the folder that holds its timelines."""

    encoder: Encoder
    root: Location

    def timeline_of(self, lookup: Lookup) -> Timeline | None:
        own = Completer(self.encoder, self.root)
        alike = (
            x for x, step in own.steps.items() if isinstance(step, Lookup) and step.definition == lookup.definition
        )
        return next((own.timelines[index] for index in alike if index in own.timelines), None)


@dataclass
class Context:
    spark: SparkSession
    given_job: Job | None = None
    open_logs: Callable[[], Sequence[OpenSource]] = tuple
    """Opens the rows that count as events: those of `[input]`, and perhaps those of the held-out splits' files."""
    scratch: Location | None = None
    """Where timelines are written, if not where the job keeps them."""
    model: Remembered | None = None
    """The model that scores. Its timelines serve where the job has no log or side table to make them from."""
    find_parent: Callable[[], Remembered | None] = lambda: None
    of_the_run: "Context | None" = None
    """The context of the run's own day, if this one is of an earlier day. The days share their timelines of events."""
    timelines: dict[str, Timeline] = field(default_factory=dict)
    versions: dict[str, Version] = field(default_factory=dict)
    """The version of each side table or log that a timeline has been made from so far."""
    _sides: dict[str, OpenSource] = field(default_factory=dict)

    @property
    def job(self) -> Job:
        assert self.given_job
        return self.given_job

    @cached_property
    def logs(self) -> Sequence[OpenSource]:
        return self.open_logs()

    @cached_property
    def parent(self) -> Remembered | None:
        return self.find_parent()

    def with_logs(self, logs: Sequence[OpenSource]) -> "Context":
        return replace(self, open_logs=lambda: logs, timelines={})

    def open(self, source: Source, optional: Iterable[str] = ()) -> OpenSource:
        """Opens one of the job's sources. The columns that the job reads as numbers may have decimal commas."""
        job = self.job
        numbers = [column for label in job.every_label for column in (label.weight, label.exposure)]
        numbers += [label.column for label in job.every_label if TASKS[label.objective].READS_NUMBERS]
        numbers += [pattern for f in job.features if ENCODINGS[f.encoding].READS_NUMBERS for pattern in f.columns]
        numbers += [column for aggregate in job.aggregate for column in aggregate.sum]
        return open_source(self.spark, source, list(filter(None, numbers)), job.derive, list(optional))

    def side(self, name: str, settings: Join) -> OpenSource:
        """Opens a side table. An empty or missing one is a mistake, and must not pass for a day with no rows."""
        if name not in self._sides:
            try:
                self._sides[name] = self.open(settings)
            except (DataError, JobError) as error:
                raise JobError(f"{name}: {str(error).removeprefix('input.')}") from None
        return self._sides[name]

    def spellings(self, source: OpenSource, columns: Iterable[str]) -> Mapping[str, Spelling]:
        """Returns the spellings by which these columns are hashed, which are the model's wherever it has one."""
        known = self.model or self.parent
        earlier = known.encoder.spellings if known else {}
        found = {column.lower(): source.spelling_of(column).changed(decimal=None) for column in columns}
        for name in found.keys() & earlier.keys():
            was = earlier[name]
            found[name] = found[name].continuing(was).changed(missing=found[name].missing or was.missing)
        return found
