"""Adds to the towers' score what two vectors cannot hold: what is popular now, and what the user takes again."""

from typing import NamedTuple, Self

import numpy as np

from sparkwide.storage.manifests import Record

_LEAST_REPEATS = 0.01
_LEAST_MODEL = 0.05
_NEWTON_STEPS, _LONGEST_STEP = 10, 0.8


class Pairs(NamedTuple):
    """Some items for each of some queries, given as indices, with a figure or several for each pair."""

    rows: np.ndarray
    items: np.ndarray
    values: np.ndarray

    def where(self, keep: np.ndarray) -> "Pairs":
        return Pairs(self.rows[keep], self.items[keep], self.values[keep])

    def places_of(self, other: "Pairs") -> np.ndarray:
        """Returns the index of each of the other pairs among these, or -1."""
        own, wanted = (x.rows.astype(np.int64) << 32 | x.items for x in (self, other))
        if not len(own):
            return np.full(len(wanted), -1)
        order = np.argsort(own)
        places = order[own.searchsorted(wanted, sorter=order).clip(max=len(own) - 1)]
        return np.where(own[places] == wanted, places, -1)


class Blend(Record):
    """The weights of a pair's score. Each count has half-lives of 7 days, 60 days and for ever.

    score = model·towers + popularity·log(1 + the item's counts)
            + own·[1, log(1 + c₇), log(c₆₀), log(1 + c)]    if the user has taken the item, with the counts c
    """

    model: float = 1.0
    popularity: tuple[float, ...] = (0.0, 0.0, 0.0)
    own: tuple[float, ...] = (1.0, 0.0, 0.2, 0.5)
    repeats: bool
    """Whether users take an item again. If not, the items that a user has taken are left out."""

    @classmethod
    def for_a_log(cls, repeat_share: float) -> Self:
        return cls(repeats=repeat_share >= _LEAST_REPEATS)

    def baseline(self, name: str) -> Self:
        """Returns the blend that lists the most popular items, or first the user's own by their recent counts."""
        if name == "popular":
            return self.changed(model=0, popularity=(0, 0, 1), own=(0, 0, 0, 0))
        return self.changed(model=0, popularity=(0, 0, 1e-6), own=(100, 0, 1, 0), repeats=True)

    def biases(self, counts: np.ndarray) -> np.ndarray:
        return np.asarray(np.log1p(counts) @ self.popularity)

    def bonuses(self, counts: np.ndarray) -> np.ndarray:
        return np.asarray(own_inputs(counts) @ self.own)

    def fitted(self, rows: np.ndarray, inputs: np.ndarray, weights: np.ndarray) -> Self:
        """Returns the blend under which a softmax over each query's short list best finds the items that were taken.

        `inputs` has a column for each weight, and `weights` is above zero for the pairs that were taken. The default
        weights are the prior, so a few users change little.
        """
        default = type(self)(repeats=self.repeats)
        prior, found = (np.array([x.model, *x.popularity, *x.own]) for x in (default, self))
        starts = np.flatnonzero(np.diff(rows, prepend=-1))
        lists = np.cumsum(np.diff(rows, prepend=-1) > 0) - 1
        taken = np.add.reduceat(weights, starts)
        for _ in range(_NEWTON_STEPS):
            scores = inputs @ found
            odds = np.exp(scores - np.maximum.reduceat(scores, starts)[lists])
            chances = odds / np.add.reduceat(odds, starts)[lists]
            centred = inputs - np.add.reduceat(chances[:, None] * inputs, starts)[lists]
            curvature = (centred * (chances * taken[lists])[:, None]).T @ centred + np.eye(len(found))
            step = np.linalg.solve(curvature, weights @ centred - (found - prior))
            found += step * _LONGEST_STEP / max(np.abs(step).max(), _LONGEST_STEP)
        return self.changed(model=max(found[0], _LEAST_MODEL), popularity=found[1:4], own=found[4:])


def own_inputs(counts: np.ndarray) -> np.ndarray:
    week, recent, whole = counts.T
    return np.column_stack([np.ones(len(counts)), np.log1p(week), np.log(recent + 1e-9), np.log1p(whole)])
