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
            codes, parts = _joined(categories[x] for x in members), combinations(members, len(members) - 1)
            if not (share := _explained(codes, residuals)):
                continue
            # If the other members nearly determine one member, the cross adds nothing to them.
            if codes.max() > 1.05 * max(_joined(categories[x] for x in part).max() for part in parts):
                found.append(Cross(members, share))
        return sorted(found, key=lambda cross: -cross.share)

    pairs = strongest(combinations(names, 2))
    shares = dict(pairs)
    stems = [pair.members for pair in pairs[:_EXTENDED_PAIRS]]
    triples = strongest(
        dict.fromkeys(
            tuple(x for x in names if x in (*stem, name)) for stem in stems for name in names if name not in stem
        )
    )
    return pairs, [x for x in triples if x.share > max(shares.get(pair, 0) for pair in combinations(x.members, 2)) / 2]


def bears_on(codes: np.ndarray, labels: np.ndarray) -> bool:
    """Returns whether a column by itself predicts the label better than chance."""
    return bool(_explained(codes, labels - labels.mean()))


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


def _explained(codes: np.ndarray, residuals: np.ndarray) -> float:
    """Returns the squared correlation of each row's residual with the mean residual of other rows with its code.

    The result is 0 if the correlation may be chance.
    """
    weights = 1 / (np.bincount(codes)[codes] - 1 + _SMOOTHING)
    means, squares = ((np.bincount(codes, x)[codes] - x) * weights for x in (residuals, residuals**2))
    agreement, chance = means @ residuals, np.sqrt(2 * max((squares * weights) @ residuals**2, 0))
    return (
        float(agreement**2 / (means @ means) / (residuals @ residuals))
        if agreement > _BEYOND_CHANCE * chance > 0
        else 0.0
    )
