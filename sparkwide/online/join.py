"""Defines the look-up that gives a row the columns of its row in a side table."""

from collections.abc import Collection
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.errors import DataError
from sparkwide.online.lookup import PASSING, Asked, Lookup, Timing, among_the_last, keys_of
from sparkwide.online.timeline import PLACE, Timeline, as_arrow, places_in, places_of
from sparkwide.values.column import Columns

UNMATCHED = "_sparkwide_unmatched_"
"""The prefix of the column that says whether a join found no row. The join's name follows it."""
_WRITTEN_KEY = f"{PASSING}key"


class Join(Lookup):
    """Adds the side table's columns, which are missing where it has no row with the same key.

    With a time, it takes the newest version from strictly before the row's own time.

    Example:
        [[join]]
        path = "items"
        on = ["item"]
        time = "updated_at"
    """

    kind: str = "join"
    name: str
    """The join's name in messages and counts, such as join[0]."""
    side_timing: Timing | None = None
    side_types: dict[str, Literal["text", "integer", "number"]]
    """The type that the job's SQL sees in each column that it makes."""

    @property
    def unmatched(self) -> str:
        return UNMATCHED + self.name

    def entries(self, columns: Columns) -> tuple[np.ndarray, dict[str, pa.Array]]:
        keys, has_key = keys_of(columns, self.key)
        moments: np.ndarray | float = 0.0
        if self.side_timing and self.timing:
            moments = self.side_timing.moments(columns)
            if self.side_timing.second and self.timing.second and self.side_timing.second != self.timing.second:
                moments = moments * self.timing.second / self.side_timing.second
        written = pc.binary_join_element_wise(*(columns[name].texts() for name in self.key), ", ")
        values = {x: self.hashed[x](columns, x) if x in self.hashed else columns[x].values for x in self.makes}
        return np.flatnonzero(has_key), {
            name: own.filter(has_key)
            for name, own in ({PLACE: as_arrow(places_of(keys, moments)), _WRITTEN_KEY: written} | values).items()
        }

    def finished(self, entries: pa.RecordBatch) -> pa.RecordBatch:
        places = places_in(entries)
        if len(twice := np.flatnonzero(places[1:] == places[:-1])):
            key = f"{', '.join(self.key)} = {entries[_WRITTEN_KEY][twice[0]].as_py()!r:.80}"
            raise DataError(
                f"{self.name}: the table has several rows with {key} and the same time. Keep one of them."
                if self.side_timing
                else f"{self.name}: the table has several rows with {key}. Keep one of them, or if they are versions "
                "of one row, name the column of their times in the join's `time`."
            )
        return super().finished(entries)

    def needed(self, entries: pa.RecordBatch, horizon: float) -> np.ndarray:
        return among_the_last(entries, horizon, 1)

    def found(self, timeline: Timeline, asked: Asked, names: Collection[str]) -> dict[str, pa.Array]:
        start, stop = timeline.before(asked.keys, np.stack([np.full(len(asked.keys), -np.inf), asked.moments]))
        is_absent = (stop == start) | ~asked.has_key
        return {x: pa.array(is_absent) if x == self.unmatched else timeline.take(x, stop - 1, is_absent) for x in names}

    def exported(self, entries: pa.RecordBatch) -> dict[str, pa.Array]:
        return {name: entries[name] for name in self.makes if name in entries.schema.names}
