"""Chooses the target statistics and the crosses that suit the size of the data.

With few rows, an id is seen too seldom to learn its embedding, so target statistics stand in for it. With many rows,
they are kept for the ids and the crosses that say most, since each costs a pass of its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from sparkwide.advice.crosses import adds_values, explained_by, find_crosses
from sparkwide.advice.evidence import Evidence
from sparkwide.advice.label import Outcome
from sparkwide.advice.sample import Column
from sparkwide.advice.uses import FEW_VALUES, Encoding, Use
from sparkwide.config.defaults import FEWEST_ROWS, MANY_ROWS
from sparkwide.encodings.bucketize import DEFAULT_BUCKETS, fit_edges
from sparkwide.encodings.numeric import is_heavy_tailed

Block = dict[str, Any]
"""The keys of a `[[features]]` block."""
Codes = dict[str, np.ndarray]
"""Each row's category or bucket as an integer from 0, by column."""

_OF_IDS = ("onehot", "hash")
_MOST_NUMBERS = 100
_PERIODS, _BURST_SHARE = 100, 0.15
_ROWS_AN_ID = 100  # A cross gets ids only with this many rows for each, or its embeddings would learn noise.
_TELLING = 0.01  # There are so many triples and further pairs that they need a cross which explains this much.


class Budget(NamedTuple):
    """The greatest number of target statistics and of crosses of each kind to propose."""

    singles: int = 0
    pairs: int = 0
    triples: int = 0
    small_crosses: int = 0
    all_pairs: int = 0
    """If the predictive columns form at most this many pairs, all are proposed without evidence for each."""

    @classmethod
    def of(cls, rows: int) -> "Budget":
        if not FEWEST_ROWS <= rows < 100 * MANY_ROWS:
            return cls()
        return cls(100, 24, 8, 4, 48) if rows < MANY_ROWS else cls(6, 4, 2, 2)


@dataclass(frozen=True)
class Recipe:
    encodings: dict[str, tuple[Encoding, ...]]
    """The final encodings of each column, which replace those in its `Use`."""
    blocks: list[Block]
    """The blocks of target statistics and of crosses."""


def recipe_for(
    columns: list[Column],
    uses: dict[str, Use],
    outcome: Outcome,
    training: np.ndarray,
    times: np.ndarray | None,
    *,
    reads_labels: bool,
) -> Recipe:
    """Returns the recipe for a sample. `training` marks its training rows, and only their labels are used.

    `times` are the rows' times, if they are split by time.
    """
    encodings, budget = {name: use.encodings for name, use in uses.items()}, Budget.of(columns[0].rows)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(training & ~np.isnan(outcome.values)))
    if not (any(budget) and len(rows)):
        return Recipe(encodings, [])
    if not reads_labels:
        budget = Budget(small_crosses=budget.small_crosses)
    plain = [c for c in columns if not c.is_nested and (own := uses[c.name].encodings) and "separator" not in own[0]]
    categories = [c for c in plain if any(x["encoding"] in _OF_IDS for x in uses[c.name].encodings)]
    numbers = [c for c in plain if uses[c.name].encodings[0]["encoding"] == "numeric"]
    evidence = Evidence(replace(outcome, values=np.where(training, outcome.values, np.nan)))
    tariffs = [
        c for c in numbers if c not in categories and c.numbers is not None and evidence.values_matter(c.numbers)
    ]

    labels = outcome.values[rows]
    labels = labels.clip(*np.quantile(labels, [0.001, 0.999])) if outcome.is_number else (labels == 0).astype(float)
    codes = {c.name: _codes(c, rows) for c in (*categories, *tariffs)}
    counted = [c for c in (*categories, *tariffs) if len(c.counts) > FEW_VALUES]
    telling = sorted(counted, key=lambda c: -explained_by(codes[c.name], labels))[: budget.singles]
    counted = [c for c in counted if c in telling]

    blocks: list[Block] = []
    for keys in ({}, {"normalize": True}):
        if names := [c.name for c in counted if ("normalize" in uses[c.name].encodings[0]) == bool(keys)]:
            blocks.append({"columns": names, "encoding": "target"} | keys)
    values = {c.name: c.numbers[rows] for c in numbers[:_MOST_NUMBERS] if c.numbers is not None}
    buckets = {name: np.searchsorted(fit_edges(x, DEFAULT_BUCKETS), x, "right") for name, x in values.items()}
    crosses = list(_crosses(categories, {c.name: codes[c.name] for c in categories}, buckets, labels, budget))
    for encoding in ("target", "onehot"):
        if own_crosses := [list(members) for members, kind in crosses if kind == encoding]:
            blocks.append({"cross": own_crosses, "encoding": encoding})

    if len(plain) == sum(map(bool, encodings.values())) and len(numbers) <= _MOST_NUMBERS:
        encodings |= {c.name: _without_buckets(encodings[c.name]) for c in numbers if c in counted or not _is_count(c)}
    for column in counted:
        if times is not None and _comes_in_bursts(codes[column.name], times[rows]):
            encodings[column.name] = tuple(x for x in encodings[column.name] if x["encoding"] not in _OF_IDS)
        elif column.rows < MANY_ROWS:
            encodings[column.name] = _held_back(encodings[column.name])
    return Recipe(encodings, blocks)


def _codes(column: Column, rows: np.ndarray) -> np.ndarray:
    return np.asarray(pc.dictionary_encode(column.texts.take(rows), null_encoding="encode").indices, np.int64)


def _is_count(column: Column) -> bool:
    """Returns whether the column holds heavy-tailed integers, as counts do.

    A count keeps its buckets, because its first few values differ in kind. Other numbers get embeddings instead.
    """
    return column.is_whole and column.numbers is not None and is_heavy_tailed(column.numbers[~np.isnan(column.numbers)])


def _without_buckets(encodings: tuple[Encoding, ...]) -> tuple[Encoding, ...]:
    return tuple(x for x in encodings if x["encoding"] != "bucketize")


def _comes_in_bursts(codes: np.ndarray, times: np.ndarray) -> bool:
    """Returns whether many of a value's rows lie in one short period, as a customer's do in one order.

    Such an id gets no embedding, which would learn each burst from its own rows. The network would then trust it over
    the statistics of earlier rows, which are all that it has for a later burst.
    """
    periods = np.searchsorted(np.quantile(times, np.arange(1, _PERIODS) / _PERIODS), times)
    _, cells = np.unique(codes * _PERIODS + periods, return_inverse=True)
    in_period, in_all = np.bincount(cells)[cells] - 1, np.bincount(codes)[codes] - 1
    return bool(in_all.any() and np.mean(in_period[in_all > 0] / in_all[in_all > 0]) > _BURST_SHARE)


def _held_back(encodings: tuple[Encoding, ...]) -> tuple[Encoding, ...]:
    """Gives a column's categorical encoding a lower learning rate and more weight decay.

    Where target statistics say most of what an id can, its embedding would mostly learn noise.
    """
    slow = {"optimizer": {"learning_rate": 0.0003, "weight_decay": 0.003}}
    return tuple(x | slow if x["encoding"] in _OF_IDS else x for x in encodings)


def _crosses(
    categories: list[Column], codes: Codes, numbers: Codes, labels: np.ndarray, budget: Budget
) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yields the members and the encoding of each cross, with the strongest of each kind first."""
    if len(categories) < 2:
        return
    pairs, triples = find_crosses(codes, list(numbers.values()), labels)
    sizes, total = {c.name: len(c.counts) for c in categories}, categories[0].rows

    def is_small(members: tuple[str, ...]) -> bool:
        """Returns whether all members have few values, in which case the cross gets ids and no statistics.

        The out-of-fold statistic of a frequent value would only reveal the row's fold.
        """
        return all(sizes[name] <= FEW_VALUES for name in members)

    small = [x for x, _ in pairs if is_small(x) and prod(map(sizes.__getitem__, x)) * _ROWS_AN_ID <= total]
    large = [x for x, _ in pairs if not is_small(x)][: budget.pairs]
    large += [x for x, share in triples if share >= _TELLING and not is_small(x)][: budget.triples]

    # A linear model misses what a pair adds through its count, or together with other pairs. So if some columns
    # interact and there are few of them, all their pairs are proposed, and the network learns which ones matter.
    interacting = {name for cross in pairs for name in cross.members}
    telling = [x for x in codes if x not in numbers and (x in interacting or explained_by(codes[x], labels))]
    every_pair = [pair for pair in combinations(telling, 2) if not is_small(pair)]
    if large and pairs[0].share >= _TELLING and len(every_pair) <= budget.all_pairs:
        large += [pair for pair in every_pair if pair not in large and adds_values([codes[x] for x in pair])]
    yield from ((members, "target") for members in large)
    yield from ((members, "onehot") for members in small[: budget.small_crosses])
