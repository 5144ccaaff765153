"""Proposes aggregates and a history for a log, which has a time and ids that recur.

Each candidate is computed on a sample as a run would compute it. It is kept if it lowers the error of a linear model on
the validation period, where that model already has the target statistics of every category. No test row is looked at.
"""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide import config
from sparkwide.advice.sample import Column
from sparkwide.advice.uses import FEW_VALUES, Use
from sparkwide.online.aggregate import Aggregate
from sparkwide.online.history import History
from sparkwide.online.lookup import Lookup, Timing
from sparkwide.online.timeline import Timeline, TimelineManifest, places_in, write_shard
from sparkwide.storage.location import Location
from sparkwide.values.checks import Checks
from sparkwide.values.column import Columns
from sparkwide.values.lists import lengths_of

_USER = re.compile(r"(?i)user|customer|client|visitor|member|account|person|uid")
_ITEM = re.compile(r"(?i)item|product|article|sku|video|movie|song|track|(^|_)ad(_|$)")
_HOUR, _DAY = 3600, 86_400
_DAYS = (1, 7, 30, 180)
_MOST_IDS, _MOST_CATEGORIES, _MOST_AGGREGATES, _HISTORY = 3, 12, 4, 20
_FEWEST_ROWS, _SMOOTHING = 2000, 3.0
_LEAST_GAIN, _BEYOND_CHANCE = 0.001, 3.0
_TIME, _LABEL = "_time", "_label"
_TIMING = Timing(column=_TIME, is_numeric=True, second=1)


class LogAdvice(NamedTuple):
    """The proposed sections, each with the share of the validation error that it took away."""

    aggregates: Sequence[tuple[dict[str, Any], float]] = ()
    history: tuple[dict[str, Any], float] | None = None


def recurring_ids(columns: Sequence[Column], uses: Mapping[str, Use]) -> list[str]:
    """Returns the columns with many values that recur, with the likeliest user first and the likeliest item second."""
    ids = [c for c in _categories(columns, uses) if len(c.counts) > FEW_VALUES and c.recurrence >= 1]
    ids.sort(key=lambda c: (not _USER.search(c.name), -len(c.counts)))
    return [c.name for c in (*ids[:1], *sorted(ids[1:], key=lambda c: not _ITEM.search(c.name)))][:_MOST_IDS]


def advise(
    columns: Sequence[Column], uses: Mapping[str, Use], ids: Sequence[str], seconds: np.ndarray, labels: np.ndarray
) -> LogAdvice:
    """Returns what helps. `columns`, `seconds` and `labels` are of all the rows of some users."""
    train_end, valid_end = np.nanquantile(seconds, [0.8, 0.9])
    rows = np.flatnonzero((seconds < valid_end) & ~np.isnan(labels))
    if len(rows) < _FEWEST_ROWS:
        return LogAdvice()
    categories = sorted(_categories(columns, uses), key=lambda c: c.name not in ids)[:_MOST_CATEGORIES]
    arrays = {c.name: c.texts.take(rows) for c in categories}
    levels = pc.rank(pa.array(labels[rows]), tiebreaker="min").to_numpy() / len(rows)
    trial = _Trial(arrays | {_TIME: pa.array(seconds[rows]), _LABEL: pa.array(levels - levels.mean())}, train_end)
    numbers = [c for c in columns if c.name in uses and any(x["encoding"] == "numeric" for x in uses[c.name].encodings)]
    inputs = [np.ones(len(rows)), *(x for name in arrays for x in trial.statistics([name]))]
    inputs += [
        pc.rank(pa.array(c.numbers[rows]), tiebreaker="min").to_numpy() for c in numbers if c.numbers is not None
    ]

    windows, user = _windows(seconds[rows]), ids[0]
    keys = [*([name] for name in ids), *([user, name] for name in arrays if name != user and trial.varies(name, user))]
    candidates = {tuple(by): list(trial.aggregates(by, windows)) for by in keys}
    chosen: list[tuple[dict[str, Any], float]] = []
    while candidates and len(chosen) < _MOST_AGGREGATES:
        gain, by = max(zip(trial.gains(inputs, list(candidates.values())), candidates, strict=True))
        if not gain:
            break
        inputs += candidates.pop(by)
        chosen.append(({"by": list(by), "windows": windows}, gain))
    if len(ids) < 2 or not all(c.is_complete for c in categories if c.name in ids[:2]):
        return LogAdvice(chosen)
    (gain,) = trial.gains(inputs, [list(trial.history(*ids[:2]))])
    return LogAdvice(chosen, ({"user": user, "item": ids[1], "max_length": _HISTORY}, gain) if gain else None)


def _categories(columns: Sequence[Column], uses: Mapping[str, Use]) -> list[Column]:
    def is_category(column: Column) -> bool:
        first = uses[column.name].encodings[:1] if column.name in uses and not column.is_nested else ()
        is_plain = any(x["encoding"] in ("onehot", "hash") and "separator" not in x for x in first)
        return is_plain or (any(x["encoding"] == "numeric" for x in first) and len(uses[column.name].encodings) > 2)

    return list(filter(is_category, columns))


def _windows(seconds: np.ndarray) -> list[str]:
    """Returns the two longest usual windows that the log can fill, and an hour if its times are that fine."""
    days = [f"{count}d" for count in _DAYS if count * _DAY <= np.ptp(seconds)][-2:]
    return ["1h"] * bool(np.ptp(seconds % _HOUR) or not days) + days


@dataclass(frozen=True)
class _Trial:
    """The training and validation rows of a sample, with their labels centred."""

    arrays: dict[str, pa.Array]
    train_end: float

    @cached_property
    def _columns(self) -> Columns:
        return Columns(self.arrays, Checks(len(self.arrays[_TIME])))

    def varies(self, name: str, user: str) -> bool:
        """Returns whether a user's rows differ in this column, so that the pair says more than the user alone."""
        pairs = pa.table({"user": self.arrays[user], "other": self.arrays[name]}).group_by(["user", "other"])
        return len(pairs.aggregate([])) > 1.1 * len(self.arrays[user].unique())

    def gains(self, inputs: Sequence[np.ndarray], candidates: Sequence[Sequence[np.ndarray]]) -> list[float]:
        """Returns the share of the validation error that each candidate takes away, or 0 if that may be chance."""
        before, gains = self._errors(inputs), []
        for own in candidates:
            saved = before - self._errors([*inputs, *own])
            is_sure = saved.mean() > _BEYOND_CHANCE * saved.std() / len(saved) ** 0.5
            gains.append(gain if is_sure and (gain := float(saved.sum() / before.sum())) >= _LEAST_GAIN else 0.0)
        return gains

    def statistics(self, by: Sequence[str]) -> list[np.ndarray]:
        """Returns the mean label and the count of each row's value, over the earlier training rows."""
        frozen = pc.min_element_wise(self.arrays[_TIME], self.train_end)
        asked = self._columns.copy()
        asked[_TIME] = frozen
        count, total, _ = self._counted(by, [10_000 * _DAY], asked)
        return [total / (count + _SMOOTHING), np.log1p(count)]

    def aggregates(self, by: Sequence[str], windows: Sequence[str]) -> Iterator[np.ndarray]:
        *figures, since = self._counted(by, windows, self._columns)
        for count, total in zip(figures[: len(windows)], figures[len(windows) :], strict=True):
            yield from (np.log1p(count), total / (count + _SMOOTHING))
        yield from (np.log1p(since), since == 0)

    def history(self, user: str, item: str) -> Iterator[np.ndarray]:
        """Yields whether a history holds the row's item, and how its last item pairs with that."""
        settings = config.History(user=user, item=item, time=_TIME, max_length=_HISTORY)
        (earlier,) = self._looked_up(
            History(settings=settings, key=[user], timing=_TIMING), [f"{item}_history"], self._columns
        )
        lengths, items = lengths_of(earlier), earlier.flatten()
        rows = np.repeat(np.arange(len(lengths)), lengths)
        yield np.bincount(rows, pc.equal(items, self.arrays[item].take(rows)).fill_null(False), len(lengths)) > 0
        last = items.take(pa.array(lengths.cumsum() - 1, mask=lengths == 0))
        paired = _Trial(self.arrays | {"_last": last}, self.train_end)
        yield from (*paired.statistics(["_last"]), *paired.statistics(["_last", item]))

    def _counted(self, by: Sequence[str], windows: Sequence[str | float], asked: Columns) -> list[np.ndarray]:
        settings = config.Aggregate(by=by, windows=windows, sum=[_LABEL])
        lookup = Aggregate(settings=settings, key=by, timing=_TIMING, lengths=settings.lengths(1), labels={})
        return [x.fill_null(0).to_numpy() for x in self._looked_up(lookup, settings.columns, asked)]

    def _looked_up(self, lookup: Lookup, names: Sequence[str], asked: Columns) -> list[pa.Array]:
        entries = pa.record_batch(lookup.entries(self._columns)[1])
        entries = lookup.finished(entries.take(np.argsort(places_in(entries), kind="stable")))
        with tempfile.TemporaryDirectory() as folder:
            shard = write_shard(Location.of(folder) / "shard", entries)
            timeline = Timeline(Location.of(folder), TimelineManifest(fingerprint="", shards=[shard]))
            return list(lookup.look_up(timeline, asked, names).values())

    def _errors(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Fits a ridge regression to the training rows, and returns its squared error on each validation row."""
        x, labels = np.array(inputs, np.float64).T, self.arrays[_LABEL].to_numpy()
        x /= np.sqrt(np.square(x).mean(axis=0)) + 1e-12
        trains = self.arrays[_TIME].to_numpy() < self.train_end
        own = x[trains]
        weights = np.linalg.solve(own.T @ own + np.eye(x.shape[1]), own.T @ labels[trains])
        return np.square(x[~trains] @ weights - labels[~trains])
