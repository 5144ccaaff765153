"""Defines the look-up that gives a row its user's earlier events."""

from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from sparkwide.config import History as Settings
from sparkwide.online.lookup import PASSING, Asked, Lookup, among_the_last, keys_of
from sparkwide.online.timeline import PLACE, Timeline, as_arrow, places_of
from sparkwide.values.column import Columns
from sparkwide.values.lists import lists_of

OWN_EVENTS = 1000
"""Retrieval counts this many of a user's newest events as the user's own."""


class History(Lookup):
    """Adds the same user's strictly earlier events, oldest first, as a list for the item and for each attribute.

    Events of the same moment stand in the order of their items.

    Example:
        [history]
        user = "user"
        item = "item"
        time = "time"
    """

    OUTSIDE_THE_DEFINITION: ClassVar[set[str]] = {"settings", "remembers"}

    kind: str = "history"
    settings: Settings
    remembers: int = 0
    """How many of each user's events a bundle keeps, if that is more than a history holds."""

    @property
    def described(self) -> dict[str, str]:
        """The column of the events that each history is a list of."""
        return {f"{column}_history": column for column in (self.settings.item, *self.settings.attributes)}

    def entries(self, columns: Columns) -> tuple[np.ndarray, dict[str, pa.Array]]:
        assert self.timing
        keys, has_key = keys_of(columns, self.key)
        item = columns[self.settings.item]
        found = {PLACE: as_arrow(places_of(keys, self.timing.moments(columns))), f"{PASSING}item": item.values}
        for name, column in self.described.items():
            hashing = self.hashed.get(name)
            found[name] = hashing.changed(is_bag=False)(columns, column) if hashing else columns[column].values
        rows = np.flatnonzero(has_key & np.asarray(item.keys().is_valid()))
        return rows, {name: values.take(rows) for name, values in found.items()}

    def needed(self, entries: pa.RecordBatch, horizon: float) -> np.ndarray:
        return among_the_last(entries, horizon, max(self.settings.max_length, self.remembers))

    def found(self, timeline: Timeline, asked: Asked, names: Collection[str]) -> dict[str, pa.Array]:
        lengths, indices = self.events(timeline, asked, self.settings.max_length)
        return {name: lists_of(lengths, timeline.take(name, indices)) for name in names}

    def events(self, timeline: Timeline, asked: Asked, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns how many of their newest events the rows get, and those events' indices, row after row."""
        start, stop = timeline.before(asked.keys, np.stack([np.full(len(asked.keys), -np.inf), asked.moments]))
        lengths = np.minimum(stop - start, most) * asked.has_key
        return lengths, np.arange(lengths.sum()) + np.repeat(stop - lengths.cumsum(), lengths)

    def exported(self, entries: pa.RecordBatch) -> dict[str, pa.Array]:
        return {name: entries[name] for name in self.described}

    @property
    def exported_settings(self) -> dict[str, Any]:
        return {"max_length": self.settings.max_length}
