"""Defines the transform of `[[join]]`, whose timeline is made from a side table."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Self

import pyarrow as pa
from pyspark.sql import DataFrame

from sparkwide.config import Join as Settings
from sparkwide.encodings.resolve import find_column
from sparkwide.errors import DataError, JobError
from sparkwide.online.join import Join
from sparkwide.online.timeline import Timeline, TimelineManifest
from sparkwide.progress import log
from sparkwide.sources.derive import named
from sparkwide.sources.formats import fault_of
from sparkwide.sources.rows import columns_of
from sparkwide.sources.source import OpenSource
from sparkwide.storage.fingerprints import fingerprint
from sparkwide.storage.publishing import publishing
from sparkwide.transforms.context import Context
from sparkwide.transforms.lookup import LookupTransform, timing_of
from sparkwide.transforms.places import workdir_folder
from sparkwide.transforms.shards import sendable, write_shards
from sparkwide.transforms.transform import Request
from sparkwide.transforms.usage import Usage
from sparkwide.values.column import Columns


class JoinTransform(Join, LookupTransform):
    """Takes only those of the side table's columns that the job reads."""

    @classmethod
    def of(cls, context: Context) -> Sequence[Self]:
        return [cls._of(context, f"join[{index}]", settings) for index, settings in enumerate(context.job.join)]

    @classmethod
    def _of(cls, context: Context, name: str, settings: Settings) -> Self:
        side, usage = context.side(name, settings), Usage(context.job)
        own = [find_column(column, side.columns, name) for column in filter(None, (*settings.on, settings.time))]
        if not (made := [column for column in side.columns if column not in own and usage.reads(column)]):
            log.warning("%s: the job reads none of its columns. Name them in [[features]].", name)
        hashed = {column: usage.hashing(column, side.rows.schema.field(column).type) for column in made}
        time = [context.job.lookup_time or ""] * bool(settings.time)
        return cls(
            name=name,
            key=settings.on,
            makes=dict.fromkeys(made),
            reads=dict.fromkeys(made, (*settings.on, *time)),
            hashed={column: hashing for column, hashing in hashed.items() if hashing},
            side_timing=timing_of(side, context, settings.time, needs_unit=True) if settings.time else None,
            side_types={column: side.kind_of(column) for column in made},
        )

    def fitted(self, source: OpenSource, context: Context) -> Self:
        if not self.side_timing:
            return self
        timing = timing_of(source, context, context.job.lookup_time or "", needs_unit=True)
        if bool(timing.second) != bool(self.side_timing.second):
            raise JobError(
                f"{self.name}: {self.side_timing.column!r} and {timing.column!r} cannot be compared, since only one "
                "of them holds times. Give both as times, or both as numbers of one unit."
            )
        return self.changed(timing=timing)

    @property
    def title(self) -> str:
        return self.name

    def added(
        self, timeline: Timeline, columns: Columns, names: Sequence[str], is_training: bool
    ) -> dict[str, pa.Array]:
        return self.look_up(timeline, columns, [*names, self.unmatched])

    def for_training(self, source: OpenSource, request: Request) -> OpenSource:
        return self._typed(super().for_training(source, request))

    def for_scoring(self, source: OpenSource, request: Request) -> OpenSource:
        return self._typed(super().for_scoring(source, request))

    def timeline(self, request: Request) -> Timeline | None:
        context, side = request.context, self._side(request.context)
        if side is None:
            return None
        if self.definition not in context.timelines:
            context.versions[self.name] = side.version
            identity = fingerprint(side.settings, side.version or uuid.uuid4().hex)
            root = workdir_folder(context) / fingerprint(self.definition, context.job.as_of)
            if (found := Timeline.find(root)) is None or found.manifest.fingerprint != identity:
                with publishing(root, TimelineManifest.FILE) as draft:
                    entries, count = self._entries(side, context)
                    shards = write_shards(self, entries, count, draft, splits_ties=False)
                    if not shards[0].entries:
                        raise DataError(f"{self.name}: {side.settings.origin} has no row with a key. Check it.")
                    (manifest := TimelineManifest(fingerprint=identity, shards=shards)).write(draft)
                found = Timeline(root, manifest)
            context.timelines[self.definition] = found
        return context.timelines[self.definition]

    def _typed(self, source: OpenSource) -> OpenSource:
        """Lets later SQL see a column of a text file as the numbers that it holds."""
        types = {name: self.side_types[name] for name in named(source.columns, self.side_types)} | source.settings.types
        return replace(source, settings=source.settings.model_copy(update={"types": types}))

    def _side(self, context: Context) -> OpenSource | None:
        """Returns the job's side table that this join can read. The job may have changed since the model was made."""
        numbered = ((f"join[{index}]", settings) for index, settings in enumerate(context.job.join))
        for name, settings in sorted(numbered, key=lambda pair: pair[0] != self.name):
            if settings.on == self.key and bool(settings.time) == bool(self.side_timing):
                side, read = context.side(name, settings), self._side_columns
                if len(named(read, side.columns)) == len(read):
                    return side
        return None

    @property
    def _side_columns(self) -> list[str]:
        return [*self.key, *self.makes, *([self.side_timing.column] if self.side_timing else [])]

    def _entries(self, side: OpenSource, context: Context) -> tuple[DataFrame, int]:
        rows = side.filtered()
        read, origin = named(self._side_columns, side.columns), side.settings.origin
        spellings = context.spellings(side, named(self.key, read))
        spellings = {x.lower(): side.spelling_of(x).changed(decimal=None) for x in read} | dict(spellings)

        def entries_of(batch: pa.RecordBatch) -> pa.RecordBatch:
            columns = columns_of(batch)
            columns.spellings = spellings
            entries = pa.record_batch(self.entries(columns)[1])
            if problems := columns.checks.problems:
                raise DataError(f"{self.name}: a row of {origin} {fault_of(problems[min(problems)])}. Mend it.")
            return entries

        schema = sendable(entries_of(pa.RecordBatch.from_pylist([], pa.schema(map(rows.schema.field, read)))).schema)

        def each(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            return (entries_of(batch).cast(schema) for batch in batches)

        return rows.map(each, read, schema), side.rough_count(rows)
