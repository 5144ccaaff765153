"""Finds the pairs and triples of categorical columns that say more about the label than their members do alone.

A linear model on each column's target statistic leaves a residual. A cross carries signal if a row's residual
correlates with the mean residual of the other rows that have the same values. No row counts in its own mean, so without
signal the two are unrelated.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa

_SMOOTHING = 3.0
_BEYOND_CHANCE = 4.0  # This is in standard deviations.
_MOST_COLUMNS, _EXTENDED_PAIRS = 40, 12
_FOLDS = 10
_OWN_PART = 0.1  # A cross is kept if the stronger ones leave it this much of what it explained.


class Cross(NamedTuple):
    members: tuple[str, ...]
    share: float
    """The fraction that the cross explains of the variance that the single columns leave unexplained."""


def find_crosses(
    categories: Mapping[str, np.ndarray], others: Sequence[np.ndarray], labels: np.ndarray
) -> tuple[list[Cross], list[Cross]]:
    """Returns the pairs and the triples of `categories` that carry signal, each with the strongest first.

    Every column is given as integer codes from 0. The columns in `others` help to explain `labels`, but are not
    crossed.
    """
    labels = labels - labels.mean()
    singles = {name: _out_of_fold(codes, labels) for name, codes in categories.items()}
    inputs = np.column_stack([np.ones(len(labels)), *singles.values(), *(_out_of_fold(x, labels) for x in others)])
    residuals = labels - inputs @ np.linalg.lstsq(inputs, labels)[0]
    names = sorted(singles, key=lambda name: -singles[name] @ labels)[:_MOST_COLUMNS]
    names = [name for name in categories if name in names]

    def strongest(candidates: Iterable[tuple[str, ...]]) -> list[Cross]:
        found = []
        for members in candidates:
            columns = [categories[name] for name in members]
            if (share := _explained(_joined(columns), residuals)) and adds_values(columns):
                found.append(Cross(members, share))
        return sorted(found, key=lambda cross: -cross.share)

    def distinct(crosses: Iterable[Cross], left: np.ndarray) -> list[Cross]:
        """Returns the crosses that still explain something once the stronger ones have explained what they can."""
        kept = []
        for cross in crosses:
            if _explained(codes := _joined(categories[name] for name in cross.members), left) > cross.share * _OWN_PART:
                kept.append(cross)
                means = _means_of_others(codes, left)
                left = left - means * (means @ left) / (means @ means)
        return kept

    pairs = strongest(combinations(names, 2))
    shares = dict(pairs)
    stems = [pair.members for pair in pairs[:_EXTENDED_PAIRS]]
    triples = strongest(
        dict.fromkeys(
            tuple(x for x in names if x in (*stem, name)) for stem in stems for name in names if name not in stem
        )
    )
    triples = [x for x in triples if x.share > max(shares.get(pair, 0) for pair in combinations(x.members, 2)) / 2]
    return distinct(pairs, residuals), distinct(triples, residuals)


def adds_values(columns: Sequence[np.ndarray]) -> bool:
    """Returns whether a cross has more values than its parts. Otherwise some members nearly determine another."""
    return bool(_joined(columns).max() > 1.05 * max(_joined(x).max() for x in combinations(columns, len(columns) - 1)))


def explained_by(codes: np.ndarray, labels: np.ndarray) -> float:
    """Returns the share of the label's variance that a column explains by itself, or 0 if that may be chance."""
    return _explained(codes, labels - labels.mean())


def _joined(columns: Iterable[np.ndarray]) -> np.ndarray:
    """Returns one integer code for each combination of the columns' codes."""
    first, *rest = columns
    for codes in rest:
        first = first.astype(np.int64) * (codes.max() + 1) + codes
    return np.asarray(pa.array(first).dictionary_encode().indices)


def _out_of_fold(codes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns, for each row, the smoothed mean label of the rows in other folds that have the same code."""
    cells = codes * _FOLDS + np.arange(len(codes)) % _FOLDS
    sums, counts = (np.bincount(codes, x)[codes] - np.bincount(cells, x)[cells] for x in (labels, None))
    return np.asarray(sums / (counts + _SMOOTHING))


def _means_of_others(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns, for each row, the smoothed mean value of the other rows that have its code."""
    return np.asarray((np.bincount(codes, values)[codes] - values) / (np.bincount(codes)[codes] - 1 + _SMOOTHING))


def _explained(codes: np.ndarray, residuals: np.ndarray) -> float:
    """Returns the squared correlation of each row's residual with the mean residual of other rows with its code.

    The result is 0 if the correlation may be chance.
    """
    weights = 1 / (np.bincount(codes)[codes] - 1 + _SMOOTHING)
    means, squares = (_means_of_others(codes, x) for x in (residuals, residuals**2))
    agreement, chance = means @ residuals, np.sqrt(2 * max((squares * weights) @ residuals**2, 0))
    return (
        float(agreement**2 / (means @ means) / (residuals @ residuals))
        if agreement > _BEYOND_CHANCE * chance > 0
        else 0.0
    )
