"""Defines the look-up that gives a row counts and sums over the earlier rows that share its key."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from sparkwide.config import Aggregate as Settings
from sparkwide.config import Label
from sparkwide.online.lookup import Asked, Lookup, Timing, among_the_last, combined, keys_of
from sparkwide.online.timeline import PLACE, TOTAL, Timeline, as_arrow, keys_at, moments_at, places_in, places_of
from sparkwide.tasks import TASKS
from sparkwide.values.checks import Checks
from sparkwide.values.column import Columns

_VALUE, _EXPIRES = "_sparkwide_value_", "_sparkwide_expires"
_LARGEST_VALUE = 1e38


class Aggregate(Lookup):
    """For a row at time t and a window w, takes the rows with the same key whose times lie in [t − w, t).

        count = their number
        sum   = Σ value, where a missing value is 0
        since = t − the time of the key's last earlier row, in whichever window

    Each event is an entry with running sums, so a window's sum is the difference of two of them. A late label counts
    only from when it became known, which is not the order in which events leave a window. So each window has a series
    of its own for such labels, in which a value is added when it becomes known and taken away when its event leaves.

    Example:
        [[aggregate]]
        by = ["user", "item"]
        windows = ["1d", "7d"]
        sum = ["converted"]
    """

    kind: str = "aggregate"
    settings: Settings
    lengths: tuple[float, ...]
    """The length of each window, in the unit of the rows' times."""
    labels: dict[str, Label]
    """The summed columns that are labels, which are read as training reads them."""
    late: tuple[str, ...] = ()
    """The summed columns that are known only from the time in `arrival` on."""
    arrival: Timing | None = None

    def entries(self, columns: Columns) -> tuple[np.ndarray, dict[str, pa.Array]]:
        assert self.timing
        (keys, has_key), moments = keys_of(columns, self.key), self.timing.moments(columns)
        # A value that cannot be read adds nothing. Whether its row is bad is for the features and labels to say.
        lenient = Columns(columns.arrays, Checks(len(columns)), columns.spellings)
        values = (
            np.array([self._values(lenient, name) for name in self.settings.sum])
            .reshape(len(self.settings.sum), len(columns))
            .T
        )
        is_late, rows = np.isin(self.settings.sum, self.late), np.flatnonzero(has_key)
        parts = [(rows, keys, moments, values * ~is_late, np.full(len(keys), np.nan))]
        if self.arrival:
            known, values = np.maximum(self.arrival.moments(lenient), moments), values * is_late
            has_come = has_key & values.any(axis=1) & np.isfinite(self.arrival.moments(lenient))
            for number, length in enumerate(self.lengths):
                series, leaves = combined(keys, 1 + number), moments + length
                rows = np.flatnonzero(has_come & (known < leaves))
                parts += [(rows, series, known, values, leaves), (rows, series, leaves, -values, leaves)]
        keys, moments, values, expires = (np.concatenate([x[place][x[0]] for x in parts]) for place in range(1, 5))
        found = {PLACE: as_arrow(places_of(keys, moments))} | ({_EXPIRES: pa.array(expires)} if self.arrival else {})
        found |= {f"{_VALUE}{index}": pa.array(own) for index, own in enumerate(values.T)}
        return np.concatenate([rows for rows, *_ in parts]), found

    def finished(self, entries: pa.RecordBatch) -> pa.RecordBatch:
        import pandas as pd  # Only Spark's tasks write timelines, and `predict` does without pandas.

        columns, keys = dict(zip(entries.schema.names, entries.columns, strict=True)), keys_at(places_in(entries))
        for index in range(len(self.settings.sum)):
            sums = pd.Series(columns[f"{_VALUE}{index}"].to_numpy()).groupby(keys, sort=False).cumsum()
            columns[f"{TOTAL}{index}"] = pa.array(sums.to_numpy())
        return super().finished(pa.record_batch(columns))

    def needed(self, entries: pa.RecordBatch, horizon: float) -> np.ndarray:
        is_needed = among_the_last(entries, horizon, 1) | (
            moments_at(places_in(entries)) >= horizon - max(self.lengths)
        )
        if not self.arrival:
            return is_needed
        expires = entries[_EXPIRES].to_numpy(zero_copy_only=False)
        return np.where(np.isnan(expires), is_needed, expires >= horizon)

    def after(self, timeline: Timeline) -> float:
        return float(np.nextafter(timeline.manifest.end or 0, np.inf))

    def found(self, timeline: Timeline, asked: Asked, names: Collection[str]) -> dict[str, pa.Array]:
        assert self.timing
        keys, has_key, moments = asked
        bounds = timeline.before(keys, np.vstack([np.full(len(keys), -np.inf), moments - self._reaches]))
        start, stop = bounds[:2]
        figures = [stop - bounds[2:]]
        for index, name in enumerate(self.settings.sum):
            if name in self.late:
                series = combined(keys, 1 + np.arange(len(self.lengths))[:, None])
                figures.append(
                    timeline.total(index, timeline.before(series, -np.inf), timeline.before(series, moments))
                )
            else:
                totals = timeline.total(index, start, bounds[1:])
                figures.append(totals[0] - totals[1:])
        since = np.where(stop > start, (moments - timeline.moments(stop - 1)) / (self.timing.second or 1), np.nan)
        table = np.where(has_key, np.vstack([*figures, since]), np.nan)
        values = pa.array(table.ravel(), from_pandas=True)
        return {name: values.slice(self._places[name] * len(keys), len(keys)) for name in names}

    def exported(self, entries: pa.RecordBatch) -> dict[str, pa.Array]:
        return {name: entries[f"{_VALUE}{index}"] for index, name in enumerate(self.settings.sum)}

    @property
    def exported_settings(self) -> dict[str, Any]:
        return {"windows": self.lengths, "sums": self.settings.sum, "late": self.late}

    @cached_property
    def _reaches(self) -> np.ndarray:
        return np.array([0, *self.lengths])[:, None]

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.settings.columns)}

    def _values(self, columns: Columns, name: str) -> np.ndarray:
        label, column = self.labels.get(name), columns[name]
        numbers = TASKS[label.objective].of(label, 0).read(column, label) if label else column.numbers()
        values = numbers.cast(pa.float64()).fill_null(0).to_numpy()
        return np.where(np.abs(values) < _LARGEST_VALUE, values, 0)
