"""Decides which split each row belongs to. The split follows from the row's values, so it can be found again."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import xxhash
from pyspark.sql import types as T

from sparkwide.config import Job, Split
from sparkwide.dataset.copies import Identity
from sparkwide.dataset.encoded import DESTINATIONS, DROPPED, HELD_OUT, SPLITS
from sparkwide.dataset.outcomes import Outcomes
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.resolve import find_column
from sparkwide.errors import JobError
from sparkwide.sources.clock import Clock
from sparkwide.sources.derive import named
from sparkwide.sources.rows import FrameRows, Rows, columns_for, columns_of, visible
from sparkwide.sources.source import OpenSource
from sparkwide.spark import sql
from sparkwide.spark.arrow import with_columns
from sparkwide.values import mixing, text, times
from sparkwide.values.column import Columns

_QUANTILE_SAMPLE = 100_000
_SPARKS_DRAW, _GROUP_BEGAN, _NUMBERED = "_sparkwide_draw", "_sparkwide_began", "_sparkwide_numbered"
_SPARKS_SEED = 42


def content_columns(job: Job, source: OpenSource) -> list[str]:
    """Returns the columns that identify a row, which are all except the outcome columns, such as the label.

    If the label were among them, rows with equal features would be split by their label.
    """
    outcomes = set(map(str.lower, job.outcome_columns))
    return [column for column in source.columns if column.lower() not in outcomes]


def own_hashes(columns: Columns, content: np.ndarray) -> np.ndarray:
    """Returns the hash of each row's content. If equal rows have been numbered, each has a different hash."""
    return columns[_NUMBERED].digest() if _NUMBERED in columns.arrays else content


@dataclass(frozen=True)
class Splitter:
    """Assigns rows to splits, by their time or by a hash of their key or content."""

    settings: Split
    seed: int
    starts: Mapping[str, float]
    clock: Clock | None
    identity: Identity = field(default_factory=Identity)

    @classmethod
    def of(
        cls,
        job: Job,
        source: OpenSource,
        rows: Rows,
        starts: Mapping[str, float],
        identity: Identity | None = None,
        clock: Clock | None = None,
    ) -> "Splitter":
        """Returns the job's splitter. `rows` are the source's rows with their derived columns."""
        if job.split.column and not clock:
            clock = Clock.of(job, source, rows, job.split.column)
        names = visible(rows.schema.names)
        key = [find_column(column, names, "split.key") for column in job.split.key]
        group = [find_column(job.label_group, names, "label.group")] if job.label_group else []
        settings = job.split.model_copy(update={"key": tuple(key or group)})
        return cls(settings, job.seed, starts, clock, identity or Identity())

    def ready(self, rows: Rows, content: Sequence[str], encoder: Encoder, outcomes: Outcomes) -> Rows:
        """Returns the rows with any column that the split needs and that only Spark can compute.

        That column holds when a row's group began, the row's number among the rows that equal it, or Spark's hash of
        the row.
        """
        if self.settings.column and self.settings.key:
            return self._with_beginnings(rows, encoder)
        if self.identity.is_numbered:
            return rows if _NUMBERED in rows.schema.names else self._numbered(rows, content, encoder, outcomes)
        if self.settings.key or self.settings.column or not self.identity.is_hashed_by_spark:
            return rows
        atomic = {field.name for field in rows.frame.schema if isinstance(field.dataType, T.AtomicType)}
        values = [sql.name(x) if x in atomic else f"string({sql.name(x)})" for x in sorted(content, key=str.lower)]
        draw = f"xxhash64({self.seed}, xxhash64(0, {', '.join(values or ['0'])}))"
        return FrameRows(sql.select(rows.frame, {_SPARKS_DRAW: draw}, keep=True))

    def __call__(self, columns: Columns, content: np.ndarray) -> np.ndarray:
        """Returns each row's index in DESTINATIONS. `content` is the hash of each row's `content_columns`."""
        settings, splits = self.settings, np.zeros(len(columns), np.int8)
        if settings.column:
            splits = self._periods(self.moments(columns))
            # A group stays in the split where it began. Its rows from later periods would leak, so they are dropped.
            splits[self._periods(self._own_moments(columns)) != splits] = DESTINATIONS.index(DROPPED)
            return splits
        draws = mixing.uniform(self._hashes(columns, content))
        test, valid = (settings.fraction(name) or 0.0 for name in ("test", "valid"))
        splits[draws < test + valid] = SPLITS.index("valid")
        splits[draws < test] = SPLITS.index("test")
        return splits

    def moments(self, columns: Columns) -> np.ndarray:
        """Returns each row's time. All rows of a group get the time of the group's first row."""
        own = self._own_moments(columns)
        return columns.arrays[_GROUP_BEGAN].to_numpy(zero_copy_only=False) if _GROUP_BEGAN in columns.arrays else own

    def period_draws(self, columns: Columns, content: np.ndarray) -> np.ndarray:
        """Returns the number that decides each row's period or fold for target statistics.

        It is the row's time, or else a random draw that is the same for all rows that the split keeps together. A
        training row then sees just as much of other rows as a held-out row would.
        """
        if self.settings.column:
            return self.moments(columns)
        return mixing.uniform(mixing.mixed([self._hashes(columns, content)], len(columns)))

    def _periods(self, moments: np.ndarray) -> np.ndarray:
        splits = np.zeros(len(moments), np.int8)
        for name in (name for name in HELD_OUT if name in self.starts):
            splits[moments >= self.starts[name]] = SPLITS.index(name)
        return splits

    def _with_beginnings(self, rows: Rows, encoder: Encoder) -> Rows:
        """Adds the time at which each row's group began. A row with a missing key belongs to no group."""

        def timed(batch: pa.RecordBatch) -> Mapping[str, pa.Array]:
            columns = columns_for(encoder, batch)
            groups = pa.array(self._hashes(columns, np.empty(0)).view(np.int64))
            moments = self._own_moments(columns)
            is_unusable = np.isnan(moments) | (self.clock is not None and self.clock.is_absurd(moments))
            return {_GROUP_BEGAN: pa.array(moments, mask=is_unusable), "_group": groups}

        frame = with_columns(rows.frame, timed, pa.schema({_GROUP_BEGAN: "double", "_group": "int64"}))
        has_none = " AND ".join(f"{sql.name(column)} IS NULL" for column in self.settings.key)
        began = f"if({has_none}, {_GROUP_BEGAN}, min({_GROUP_BEGAN}) OVER (PARTITION BY _group))"
        return FrameRows(sql.select(frame, {_GROUP_BEGAN: began}, keep=True).drop("_group"))

    def _numbered(self, rows: Rows, content: Sequence[str], encoder: Encoder, outcomes: Outcomes) -> Rows:
        """Numbers the rows that are equal, and adds a hash that includes this number.

        Rows that agree in their labels too are interchangeable, so it does not matter which gets which number.
        """

        def hashed(batch: pa.RecordBatch) -> Mapping[str, pa.Array]:
            columns = columns_for(encoder, batch)
            found = outcomes(columns)
            weights = (np.asarray(x.weights, np.float64).view(np.uint64) for x in found)
            parts = [columns.digest(content), outcomes.digest(columns, found), *weights]
            return {_NUMBERED: pa.array(mixing.mixed(parts, len(batch)).view(np.int64))}

        frame = with_columns(rows.frame, hashed, pa.schema({_NUMBERED: "int64"}))
        number = f"row_number() OVER (PARTITION BY {_NUMBERED} ORDER BY {_NUMBERED})"
        return FrameRows(sql.select(frame, {_NUMBERED: f"xxhash64({_NUMBERED}, {number})"}, keep=True))

    def _own_moments(self, columns: Columns) -> np.ndarray:
        assert self.clock
        return self.clock.moments(columns)

    def _hashes(self, columns: Columns, content: np.ndarray) -> np.ndarray:
        if self.settings.key:  # This equals Spark's xxhash64(seed, text), so a key's split is the same for any model.
            joined = text.cross_text([columns[key].literal_texts() for key in self.settings.key])
            seed = xxhash.xxh64_intdigest(self.seed.to_bytes(4, "little"), _SPARKS_SEED)
            return text.hashes(joined, seed).to_numpy().view(np.uint64)
        if self.identity.is_numbered:
            content = own_hashes(columns, content)
        elif self.identity.columns:
            content = columns.digest(self.identity.columns)
        elif self.identity.is_hashed_by_spark:
            return columns[_SPARKS_DRAW].digest()
        return mixing.mixed([content], len(content), self.seed)


def period_starts(split: Split, clock: Clock, moments: np.ndarray) -> dict[str, float]:
    """Returns the times at which the valid and test splits begin. `moments` is from `sample_of_moments`."""
    starts = {name: _start(split, name, clock.is_numeric) for name in HELD_OUT if split.fraction(name) is None}
    end = len(moments := moments[~clock.is_absurd(moments)])
    for name in ("test", "valid"):
        if (fraction := split.fraction(name)) and end:
            starts[name] = float(moments[min(max(end - round(fraction * len(moments)), 0), end - 1)])
        end = int(np.searchsorted(moments, starts.get(name, np.inf)))
    if starts.get("valid", -np.inf) > starts.get("test", np.inf):
        raise JobError("split.valid starts after split.test. Swap them.")
    return starts


def sample_of_moments(clock: Clock, rows: Rows, content: list[str]) -> np.ndarray:
    """Returns a sorted, bounded sample of the rows' times, which does not depend on how the rows are partitioned."""

    def drawn(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for columns in (columns_of(batch) for batch in batches):
            found = {"draw": columns.digest(content).view(np.int64), "moment": clock.moments(columns)}
            yield pa.record_batch(found).filter(columns.checks.is_valid)

    read = named([*content, clock.column], rows.schema.names)
    sample = rows.map(drawn, read, pa.schema({"draw": pa.int64(), "moment": pa.float64()}))
    return np.sort(sql.collect_arrow(sample.orderBy("draw", "moment").limit(_QUANTILE_SAMPLE))["moment"].to_numpy())


def _start(split: Split, name: str, numeric_time: bool) -> float:
    given = str(getattr(split, name))
    if numeric_time:
        try:
            return float(given)
        except ValueError:
            raise JobError(f"split.{name} is {given!r}, but {split.column!r} holds numbers. Give a number.") from None
    for layout in (None, split.time_format):
        if (start := times.seconds_since_1970(times.parse_times(pa.array([given]), layout))[0]).is_valid:
            return float(start.as_py())
    raise JobError(f"split.{name} is {given!r}, which is no time. Write it like 2024-05-01 or 2024-05-01T12:00.")
