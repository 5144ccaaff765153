"""Sums up a day's rows in a few figures, and finds the ways in which one day departs from another.

The gate refuses a model whose day departs from the live model's, and the next run sets that day aside. If the next
day departs in the same way, the world has changed, and both days are learned.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.config import Promote
from sparkwide.dataset.key_columns import KeyFormat
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.storage.manifests import Record
from sparkwide.values.lists import lengths_of
from sparkwide.values.text import hashes

_BINS, _ROWS_A_BATCH = 32, 30_000
_STANDARD_ERRORS = 3
_STRONG = 100  # A relation to the label counts only if it explains this many times the variance of one label.
_LEAST_LEFT = 0.5  # A relation is lost if surely less than this share of it is left.


class Bins(Record):
    """Counts a feature's rows and sums their first label in 32 bins of its values, then in one for missing values."""

    rows: tuple[int, ...]
    sums: tuple[float, ...]
    squares: float
    """The sum of the label's squares over all bins."""
    is_number: bool
    meaning: str
    """The feature's entry in `KeyFormat.columns`. Bins of different meanings cannot be compared."""

    def plus(self, other: "Bins") -> "Bins":
        rows, sums = np.add(self.rows, other.rows).tolist(), np.add(self.sums, other.sums).tolist()
        return self.changed(rows=rows, sums=sums, squares=self.squares + other.squares)

    @property
    def missing_rate(self) -> float:
        return self.rows[_BINS] / max(sum(self.rows), 1)


def bins_of(keys: KeyFormat, rows: pa.RecordBatch) -> dict[str, Bins]:
    """Returns each feature's bins for the first of some shuffled rows. No bin depends on anything fitted."""
    target, rows = keys.encoder.target, rows[:_ROWS_A_BATCH]
    rows = rows.filter(pc.greater(rows[target.stored_weight], 0))
    labels = rows[target.stored]
    y = hashes(labels).to_numpy() & 1 if target.COUNTS_CLASSES else labels.to_numpy().astype(np.float64)
    found = {}
    for feature in keys.encoder.features:
        bins, is_number = _binned(feature, rows[feature.stored], is_finished=feature.name not in keys.needs)
        counts, sums = (np.bincount(bins, weights, _BINS + 1).tolist() for weights in (None, y))
        found[feature.name] = Bins(
            rows=counts, sums=sums, squares=float(y @ y), is_number=is_number, meaning=keys.columns[feature.stored]
        )
    return found


def _binned(feature: FeatureSpec, values: pa.Array, *, is_finished: bool) -> tuple[np.ndarray, bool]:
    if pa.types.is_list(values.type):  # A list is judged by its last item.
        lengths = lengths_of(values)
        values = values.flatten().take(pa.array(lengths.cumsum() - 1, mask=lengths == 0))
    if pa.types.is_floating(values.type):  # A bin is half an octave wide, so that a change of unit moves every value.
        numbers = values.to_numpy(zero_copy_only=False)
        fraction, exponent = np.frexp(numbers)
        bins = (2 * exponent + (np.abs(fraction) > 0.5**0.5)) % (_BINS // 2) + (_BINS // 2) * (numbers < 0)
        return np.where(np.isnan(numbers), _BINS, bins), True
    ids, is_missing = values.fill_null(0).to_numpy(), np.asarray(values.is_null())
    if is_finished and feature.kind == "id":
        is_missing = ids == feature.missing_id
    return np.where(is_missing, _BINS, ids & (_BINS - 1)), False


class LabelRate(Record):
    mean: float
    error: float
    """The standard error of the mean, or 0 if it cannot matter."""
    scale: float
    """The scale against which a change of the mean is measured."""


class Vitals(Record):
    """The figures by which one day's rows are compared with another's."""

    rows: int
    labels: dict[str, LabelRate]
    """By the label's column. A label that comes late is left out, since its rate grows with the day's age."""
    missing_rates: dict[str, float]
    bins: dict[str, Bins] = {}  # noqa: RUF012 (pydantic copies the default)


class Comparison(NamedTuple):
    check: str
    departures: frozenset[tuple[str, bool]]
    """Each label or feature that is past the limit, with whether it rose. It is empty if the check is passed."""
    detail: str


def compare(settings: Promote, day: Vitals, reference: Vitals) -> Iterator[Comparison]:
    """Compares a day's row count, label rates, missing rates and relations to the label with a reference day's."""
    now, before = day.rows, reference.rows
    is_within = max(now, before) <= settings.max_rows_ratio * min(now, before)
    detail = f"the row count is {now:,}, and was {before:,} (promote.max_rows_ratio)"
    yield Comparison("row count", frozenset(() if is_within else [("", now > before)]), detail)

    for (column, rate), earlier in zip(day.labels.items(), reference.labels.values(), strict=False):
        chance = _STANDARD_ERRORS * math.hypot(rate.error, earlier.error)
        is_within = abs(rate.mean - earlier.mean) <= max(settings.max_label_change * earlier.scale, chance)
        whose = f" of {column!r}" * (len(day.labels) > 1)
        detail = f"the label rate{whose} is {rate.mean:.4g}, and was {earlier.mean:.4g} (promote.max_label_change)"
        yield Comparison("label rate", frozenset(() if is_within else [(column, rate.mean > earlier.mean)]), detail)

    rates, earlier_rates = day.missing_rates, reference.missing_rates
    if changes := {name: rates[name] - earlier_rates[name] for name in rates if name in earlier_rates}:
        name = max(changes, key=lambda name: abs(changes[name]))
        detail = f"{name!r} is missing in {rates[name]:.1%} of rows, and was in {earlier_rates[name]:.1%}"
        past = frozenset((name, x > 0) for name, x in changes.items() if abs(x) > settings.max_missing_change)
        yield Comparison("missing rates", past, f"{detail} (promote.max_missing_change)")

    meanings = {name: bins.meaning for name, bins in reference.bins.items()}
    if shared := [name for name, bins in day.bins.items() if bins.meaning == meanings.get(name)]:
        # Categories come and go, so only numbers are judged one by one.
        groups = {"the features": shared} | {repr(name): [name] for name in shared if day.bins[name].is_number}
        lost = [title for title, names in groups.items() if _is_lost(day, reference, names)]
        detail = (
            f"the label no longer follows {lost[0]} as it did" if lost else "the label follows the features as before"
        )
        yield Comparison("relations", frozenset((title, False) for title in lost), detail)


def is_shared_by(comparison: Comparison, others: Sequence[Comparison]) -> bool:
    """Returns whether another day's comparisons with the same reference show all of these departures too."""
    return comparison.departures <= {x for other in others if other.check == comparison.check for x in other.departures}


def _is_lost(day: Vitals, reference: Vitals, names: Sequence[str]) -> bool:
    """Regresses the day's mean label in each bin on the reference's, and returns whether the slope is near zero."""
    signal = shared = noise = 0.0
    for name in names:
        (counts, effects, spread), (rows, found, variance) = (_effects(x.bins[name]) for x in (reference, day))
        if not spread:
            return False
        signal += counts @ effects**2 / spread - (np.count_nonzero(counts) - 1)
        # A late label is rarer on a younger day, and so are the differences between its bins.
        scale = 1.0 if reference.labels else spread / (variance or spread)
        shared += scale * counts @ (effects * found) / spread
        noise += scale**2 * variance * np.sum((counts * effects / spread) ** 2 * (rows > 0) / np.maximum(rows, 1))
    return bool(signal > _STRONG and shared + _STANDARD_ERRORS * math.sqrt(noise) < _LEAST_LEFT * signal)


def _effects(bins: Bins) -> tuple[np.ndarray, np.ndarray, float]:
    """Returns the rows in each bin, how far their mean label lies from the overall mean, and the label's variance."""
    rows, sums = np.array(bins.rows, np.float64), np.array(bins.sums)
    mean = sums.sum() / max(rows.sum(), 1)
    variance = max(bins.squares / max(rows.sum(), 1) - mean**2, 0)
    return rows, (sums - rows * mean) / np.maximum(rows, 1), variance
