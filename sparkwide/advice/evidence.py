"""Measures, on a sample, how much a column says about the label."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from sparkwide.advice.label import Outcome
from sparkwide.advice.sample import NEARLY_ALL, Column
from sparkwide.encodings.bucketize import DEFAULT_BUCKETS, fit_edges

_BEYOND_CHANCE = 5.0  # This is in standard deviations.
_FEWEST_ROWS = 30
_LEADERS = 10


@dataclass(frozen=True)
class Evidence:
    outcome: Outcome

    @cached_property
    def _rows(self) -> np.ndarray:
        """The indices of the rows that have a label, shuffled so that the order of the input has no effect."""
        return np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(self.outcome.values)))

    @cached_property
    def _labels(self) -> np.ndarray:
        return self.outcome.values[self._rows]

    @cached_property
    def _levels(self) -> np.ndarray:
        """The label as one number from 0 to 1: its relative rank, or whether it is class 0."""
        if self.outcome.is_number:
            return np.searchsorted(np.sort(self._labels), self._labels) / len(self._labels)
        return (self._labels == 0).astype(float)

    def dependence(self, column: Column) -> float:
        """Returns about 0 if the column says nothing about the label, and 1 if it determines the label.

        This follows Chatterjee's coefficient: when rows are sorted by a predictive column, neighbouring rows have
        similar labels, whatever the shape of the relation.
        """
        keys = pc.rank(column.texts, tiebreaker="dense").to_numpy() if column.numbers is None else column.numbers
        order = np.argsort(keys[self._rows], kind="stable")
        by_chance = self._unrest(np.arange(len(order)))
        return 1 - self._unrest(order) / by_chance if len(order) >= _FEWEST_ROWS and by_chance else 0.0

    def sums(self, columns: Sequence[Column]) -> dict[str, str]:
        """Returns the columns of which the label is the sum or the difference, each with the formula."""
        numeric = {column.name: column.numbers[self._rows] for column in columns if column.numbers is not None}
        telling = self._labels != np.median(self._labels)  # In sparse data, 0 = 0 + 0 proves nothing.
        if telling.sum() < _FEWEST_ROWS or len(numeric) < 2:
            return {}
        names, labels = list(numeric), self._labels
        terms = np.nan_to_num(np.array(list(numeric.values())))
        centred = terms - terms.mean(axis=1, keepdims=True)
        likeness = np.abs(centred @ labels) / (np.linalg.norm(centred, axis=1) + 1e-12)
        contributes = (terms[:, telling] != 0).mean(axis=1) > 1 - NEARLY_ALL
        found: dict[str, str] = {}
        for first in np.argsort(-likeness)[:_LEADERS]:  # One of the two terms must correlate with the label.
            for formula, total in (
                ("{} + {}", terms[first] + terms),
                ("{} - {}", terms[first] - terms),
                ("{1} - {0}", terms - terms[first]),
            ):
                agrees = np.isclose(total, labels)
                exact = np.minimum(agrees.mean(axis=1), agrees[:, telling].mean(axis=1)) >= NEARLY_ALL
                for second in set(np.flatnonzero(exact & contributes)) - {first}:
                    pair = names[first], names[second]
                    found = dict.fromkeys(pair, formula.format(*map(repr, pair))) | found
        return found

    def values_matter(self, numbers: np.ndarray) -> bool:
        """Returns whether exact values predict the label better than their buckets, as codes and tariffs would.

        This is an F-test of the two nested models.
        """
        numbers = numbers[self._rows]
        buckets = np.searchsorted(fit_edges(numbers, DEFAULT_BUCKETS), numbers, side="right")
        coarse, few = self._unexplained(np.where(np.isnan(numbers), -1, buckets))
        fine, many = self._unexplained(numbers)
        added, left = many - few, len(numbers) - many
        if added <= 0 or left < len(numbers) / 2:
            return False
        gain, noise = (coarse - fine) / added, fine / left
        return bool(gain - noise > _BEYOND_CHANCE * noise * np.sqrt(2 / added + 2 / left))

    def words_matter(self, column: Column) -> bool:
        """Returns whether, for some word, the rows that contain it differ in their labels from the other rows."""
        levels = defaultdict(list)
        for text, level in zip(column.texts.take(self._rows).to_pylist(), self._levels, strict=True):
            for word in set((text or "").split()):
                levels[word].append(level)
        mean, deviation = self._levels.mean(), self._levels.std()
        return any(
            abs(np.mean(found) - mean) * np.sqrt(len(found)) > _BEYOND_CHANCE * deviation
            for found in levels.values()
            if len(found) >= _FEWEST_ROWS
        )

    def _unrest(self, order: np.ndarray) -> float:
        """Returns how much the label changes between neighbouring rows in this order, summed over all rows."""
        if self.outcome.is_number:
            return float(np.abs(np.diff(self._levels[order])).sum())
        return float(np.count_nonzero(np.diff(self._labels[order])))

    def _unexplained(self, keys: np.ndarray) -> tuple[float, int]:
        """Returns the squared error around each group's mean label, and the number of groups."""
        _, group, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        means = np.bincount(group, self._levels) / sizes
        return float(np.square(self._levels - means[group]).sum()), len(sizes)
