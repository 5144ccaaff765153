"""Defines `Lookup`, the contract of a transform that takes a row's columns from a timeline, and its helpers."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from sparkwide.encodings.step import Step
from sparkwide.online.timeline import Timeline, keys_at, moments_at, places_in
from sparkwide.storage.fingerprints import fingerprint
from sparkwide.storage.manifests import Record
from sparkwide.values import lists
from sparkwide.values.column import Columns, as_hashed, is_hashed
from sparkwide.values.spelling import Spelling

MULTIPLIER = 0x9E3779B97F4A7C15
AS_OF = "_sparkwide_as_of"
"""The column that, if rows have it, gives the time at which they are looked up in place of their own."""
PASSING = "_sparkwide_passing_"
"""The prefix of an entry's columns that only serve to sort or check it, and are not stored."""


class Timing(Record):
    """Says how to read when a row happened."""

    column: str
    is_numeric: bool
    time_format: str | None = None
    second: float | None = None
    """The length of a second in the column's unit, or None if the column holds numbers of an unknown unit."""

    def moments(self, columns: Columns) -> np.ndarray:
        """Returns the rows' times. A row without one is flagged, and lies before everything."""
        column = columns[self.column]
        if self not in column.parsed:
            found = column.moments(numeric=self.is_numeric, time_format=self.time_format)
            column.parsed[self] = (found.fill_null(-np.inf) if found.null_count else found).to_numpy()
        return column.parsed[self]


class Hashing(Record):
    """Hashes a private column just as its features would, so that a timeline need not store its values."""

    is_bag: bool
    separator: str | None
    padding: str | None
    normalize: bool
    kind: Literal["text", "integer", "other"]
    """The `Spelling.kind` of the values before they were hashed."""
    like: str | None
    """The column whose spelling the values have, if they are a history of it."""

    def __call__(self, columns: Columns, name: str) -> pa.Array:
        column = columns[name]
        if is_hashed(column.values.type):
            return column.values
        spelling = columns.spellings.get((self.like or "").lower()) or Spelling(kind=self.kind)
        column = replace(column, spelling=spelling)
        if not self.is_bag:
            return as_hashed(column.keys(normalize=self.normalize))
        items = column.items(bags := column.bags(self.separator))
        keys = items.keys(normalize=self.normalize)
        if self.padding is not None:
            keys = pc.if_else(pc.equal(items.texts(), spelling.plain_texts(pa.array([self.padding]))[0]), None, keys)
        return lists.lists_of(lists.lengths_of(bags), as_hashed(keys))


class Asked(NamedTuple):
    """What some rows ask of a timeline."""

    keys: np.ndarray
    has_key: np.ndarray
    moments: np.ndarray


class Lookup(Step):
    """Makes a row's columns from the entries that its key has in a timeline, from strictly before the row's time.

        entries(columns)             rows of a log or a side table → entries, each with its PLACE
        finished(entries)            a sorted shard → the shard as it is stored
        needed(entries, horizon)     a stored shard → a mask of the entries that rows from `horizon` on may need
        found(timeline, asked, …)    rows → their new columns

    Training, scoring and `predict` all call `look_up`. Only the timeline differs: a bundle keeps the newest part.
    """

    OUTSIDE_THE_DEFINITION: ClassVar[set[str]] = set()

    key: tuple[str, ...]
    timing: Timing | None = None
    hashed: dict[str, Hashing] = Field(default_factory=dict)
    """The columns that it makes as hashes, because they are private."""

    @property
    def definition(self) -> str:
        """A fingerprint of all that gives the entries their meaning. Look-ups that share it can share a timeline."""
        return fingerprint(self.model_dump(mode="json", exclude=self.OUTSIDE_THE_DEFINITION))

    @abstractmethod
    def entries(self, columns: Columns) -> tuple[np.ndarray, dict[str, pa.Array]]:
        """Returns the index of the row that each entry comes from, and the entries' columns."""

    def finished(self, entries: pa.RecordBatch) -> pa.RecordBatch:
        return entries.drop_columns([name for name in entries.schema.names if name.startswith(PASSING)])

    @abstractmethod
    def needed(self, entries: pa.RecordBatch, horizon: float) -> np.ndarray: ...

    @abstractmethod
    def found(self, timeline: Timeline, asked: Asked, names: Collection[str]) -> dict[str, pa.Array]: ...

    @abstractmethod
    def exported(self, entries: pa.RecordBatch) -> dict[str, pa.Array]:
        """Returns a stored shard's columns as `export` writes them, beside their keys and times."""

    @property
    def exported_settings(self) -> dict[str, Any]:
        """What the client of an exported model must know besides the key and the time."""
        return {}

    def look_up(self, timeline: Timeline, columns: Columns, names: Collection[str]) -> dict[str, pa.Array]:
        """Returns the columns called `names` for these rows."""
        return self.found(timeline, self.asked(timeline, columns), names)

    def asked(self, timeline: Timeline, columns: Columns) -> Asked:
        manifest, timing = timeline.manifest, self.timing
        if timing and AS_OF in columns.arrays:
            return Asked(*keys_of(columns, self.key), columns.arrays[AS_OF].to_numpy())
        if not (timing and timing.column in columns):
            return Asked(*keys_of(columns, self.key), np.full(len(columns), self.after(timeline)))
        moments = timing.moments(columns)
        if timeline.is_strict and manifest.horizon is not None:
            rule = "which is further back than the model remembers. Score such rows with the job, which reads its log"
            columns[timing.column].flag(moments < manifest.horizon, rule)
        return Asked(*keys_of(columns, self.key), moments)

    def after(self, timeline: Timeline) -> float:
        """Returns the time of a row that gives none."""
        return np.inf


def keys_of(columns: Columns, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's key, and whether it has one. A row in which one of the columns is missing has none."""
    hashes = [columns[name].keys() for name in names]
    has_key = np.ones(len(columns), bool)
    for own in (own for own in hashes if own.null_count):
        has_key &= np.asarray(own.is_valid())
    return reduce(combined, ((x.fill_null(0) if x.null_count else x).to_numpy() for x in hashes)), has_key


def combined(keys: np.ndarray, others: np.ndarray | int) -> np.ndarray:
    return (keys.view(np.uint64) * np.uint64(MULTIPLIER)).view(np.int64) + others


def among_the_last(entries: pa.RecordBatch, horizon: float, count: int) -> np.ndarray:
    """Returns a mask of the entries from `horizon` on, and of each key's last `count` entries from before it."""
    places = places_in(entries)
    keys, is_earlier = keys_at(places), moments_at(places) < horizon
    is_displaced = np.zeros(len(keys), bool)
    is_displaced[:-count] = (keys[count:] == keys[:-count]) & is_earlier[count:]
    return ~is_displaced
