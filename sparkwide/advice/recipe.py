"""Chooses the crosses, target statistics, network and training settings that suit the size of the data.

With few rows, an id is seen too seldom to learn its embedding, so target statistics stand in for it. With many rows,
embeddings do as well, and one pass over the rows is most of the work.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from sparkwide.advice.crosses import bears_on, find_crosses
from sparkwide.advice.evidence import Evidence
from sparkwide.advice.label import Outcome
from sparkwide.advice.sample import Column
from sparkwide.advice.uses import FEW_VALUES, Encoding, Use
from sparkwide.encodings.bucketize import DEFAULT_BUCKETS, fit_edges
from sparkwide.encodings.numeric import is_heavy_tailed

Block = tuple[str, dict[str, Any]]
"""A comment, and the keys of a `[[features]]` block."""

_SOME_ROWS, _MANY_ROWS = 100_000, 1_000_000
_FEWEST_ROWS = 500  # With fewer rows, validation is too noisy to guide training.
_MOST_STATISTICS = 100
_MOST_EMBEDDED_NUMBERS = 200
_ROWS_AN_ID = 100  # A cross gets ids only with this many rows for each, or its embeddings would learn noise.
_TELLING_TRIPLE = 0.01  # There are so many triples that one which explains less is mostly noise.


class Budget(NamedTuple):
    """The greatest number of crosses of each kind to propose."""

    pairs: int = 0
    triples: int = 0
    small_crosses: int = 0
    all_pairs: int = 0
    """If the predictive columns form at most this many pairs, all are proposed without evidence for each."""


@dataclass(frozen=True)
class Recipe:
    blocks: list[Block]
    sections: dict[str, dict[str, tuple[Any, str]]]
    """The value of each setting and the comment that explains it, by section and key."""
    encodings: dict[str, tuple[Encoding, ...]]
    """The final encodings of each column, which replace those in its `Use`."""


def recipe_for(columns: list[Column], uses: dict[str, Use], outcome: Outcome, training: np.ndarray) -> Recipe:
    """Returns the recipe for a sample. `training` marks its training rows, and only their labels are used."""
    rows = columns[0].rows
    if rows < _FEWEST_ROWS:
        return Recipe([], {}, {name: use.encodings for name, use in uses.items()})
    is_large = rows >= _MANY_ROWS
    plain = [c for c in columns if not c.is_nested and (own := uses[c.name].encodings) and "separator" not in own[0]]
    categories = [c for c in plain if any(x["encoding"] in ("onehot", "hash") for x in uses[c.name].encodings)]
    numbers = [c for c in plain if uses[c.name].encodings[0]["encoding"] == "numeric"]
    evidence = Evidence(replace(outcome, values=np.where(training, outcome.values, np.nan)))
    tariffs = (
        c for c in numbers if c not in categories and c.numbers is not None and evidence.values_matter(c.numbers)
    )
    counted = [] if is_large else [c for c in (*categories, *tariffs) if len(c.counts) > FEW_VALUES][:_MOST_STATISTICS]

    blocks: list[Block] = []
    for keys in ({}, {"normalize": True}):
        if names := [c.name for c in counted if ("normalize" in uses[c.name].encodings[0]) == bool(keys)]:
            comment = "Target statistics: each value becomes its mean label and its count, taken from other rows."
            blocks.append((comment, {"columns": names, "encoding": "target"} | keys))
    budget = Budget() if rows >= 100 * _MANY_ROWS else Budget(2, 0, 2) if is_large else Budget(24, 8, 4, 48)
    crosses = list(_crosses(categories, numbers, outcome, training, budget))
    width = len(numbers) + 2 * (len(counted) + len(crosses))
    model: dict[str, tuple[Any, str]] = {}
    used = [c for c in columns if uses[c.name].encodings]
    if len(plain) == len(used):  # A list column has no target statistics, so it needs the wide part.
        model["type"] = ("mlp", "On so few rows, a wide part would overfit before the layers have learned.")
    if 0 < width <= _MOST_EMBEDDED_NUMBERS:
        model["number_dim"] = (8, "Each number also gets a piecewise-linear embedding of this width.")
    if rows < _SOME_ROWS:
        model |= {
            "towers": (3, "This many networks are averaged, which costs little on so few rows."),
            "ensemble": (True, "Each network trains on its own loss, so that their errors partly cancel."),
        }
    encodings = {name: use.encodings for name, use in uses.items()}
    if not is_large and model.keys() >= {"type", "number_dim"}:
        encodings |= {c.name: _without_buckets(encodings[c.name]) for c in numbers if c in counted or not _is_count(c)}
    encodings |= {c.name: tuple(map(_held_back, encodings[c.name])) for c in counted}
    return Recipe(blocks + crosses, _sections(rows, model), encodings)


def _is_count(column: Column) -> bool:
    """Returns whether the column holds heavy-tailed integers, as counts do.

    A count keeps its buckets, because its first few values differ in kind. Other numbers get embeddings instead.
    """
    return column.is_whole and column.numbers is not None and is_heavy_tailed(column.numbers[~np.isnan(column.numbers)])


def _without_buckets(encodings: tuple[Encoding, ...]) -> tuple[Encoding, ...]:
    return tuple(x for x in encodings if x["encoding"] != "bucketize")


def _held_back(encoding: Encoding) -> Encoding:
    """Gives a categorical encoding a lower learning rate and more weight decay.

    Where target statistics say most of what an id can, its embedding would mostly learn noise.
    """
    slow = {"optimizer": {"learning_rate": 0.0003, "weight_decay": 0.003}}
    return encoding | slow if encoding["encoding"] in ("onehot", "hash") else encoding


def _crosses(
    categories: list[Column], numbers: list[Column], outcome: Outcome, training: np.ndarray, budget: Budget
) -> Iterator[Block]:
    rows = np.random.default_rng(0).permutation(np.flatnonzero(training & ~np.isnan(outcome.values)))
    if len(categories) < 2 or not len(rows) or not any(budget):
        return
    labels = outcome.values[rows]
    labels = labels.clip(*np.quantile(labels, [0.001, 0.999])) if outcome.is_number else (labels == 0).astype(float)
    codes = {c.name: pc.rank(c.texts.take(rows), tiebreaker="dense").to_numpy().astype(np.int64) for c in categories}
    values = [c.numbers[rows] for c in numbers[:_MOST_STATISTICS] if c.numbers is not None]
    pairs, triples = find_crosses(
        codes, [np.searchsorted(fit_edges(x, DEFAULT_BUCKETS), x, "right") for x in values], labels
    )
    sizes, total = {c.name: len(c.counts) for c in categories}, categories[0].rows
    proposed: set[tuple[str, ...]] = set()

    def is_small(members: tuple[str, ...]) -> bool:
        """Returns whether all members have few values, in which case the cross gets ids and no statistics.

        The out-of-fold statistic of a frequent value would only reveal the row's fold.
        """
        return all(sizes[name] <= FEW_VALUES for name in members)

    small = [x for x in pairs if is_small(x.members) and prod(map(sizes.__getitem__, x.members)) * _ROWS_AN_ID <= total]
    large = [x for x in pairs if not is_small(x.members)]
    for encoding, found in (
        ("target", large[: budget.pairs]),
        ("target", [x for x in triples if x.share >= _TELLING_TRIPLE and not is_small(x.members)][: budget.triples]),
        ("onehot", small[: budget.small_crosses]),
    ):
        for members, share in found:
            proposed.add(members)
            comment = f"This cross explains {share:.1%} of the label's variance that single columns leave unexplained."
            yield comment, {"cross": list(members), "encoding": encoding}

    # A linear model misses what a pair adds through its count, or together with other pairs. So if some columns
    # interact and there are few of them, all their pairs are proposed, and the network learns which ones matter.
    interacting = {name for cross in pairs for name in cross.members}
    telling = [name for name in codes if name in interacting or bears_on(codes[name], labels)]
    others = [pair for pair in combinations(telling, 2) if not is_small(pair)]
    if large and len(others) <= budget.all_pairs:
        for pair in (pair for pair in others if pair not in proposed):
            yield (
                "Both columns help to predict the label, and other pairs interact, so this pair may too.",
                {"cross": list(pair), "encoding": "target"},
            )


def _sections(rows: int, model: dict[str, tuple[Any, str]]) -> dict[str, dict[str, tuple[Any, str]]]:
    validations = {"validations": (4, "The model is validated this many times in each epoch.")}
    if rows >= _MANY_ROWS:
        return {
            "train": validations
            | {"patience": (2, "Training stops after this many validations without a better model.")}
        }
    return {
        "model": model,
        "optimizer.layers": {"learning_rate": (0.003, "This is three times the learning rate of the embeddings.")},
        "optimizer.embeddings": {
            "weight_decay": (0.001, "This keeps the embeddings from overfitting before the layers have learned.")
        },
        "train": (
            {"batch_size": (256, "Small batches give more training steps in each epoch.")} if rows >= _SOME_ROWS else {}
        )
        | validations
        | {
            "average": (1, "The weights are averaged over this many epochs."),
            "absence_decay": (1, "This shrinks the embeddings of rare ids, so that they do not overfit."),
            "plateau_factor": (0.5, "The learning rates are multiplied by this when validation stops improving."),
            "plateau_patience": (
                4,
                "The learning rates are lowered after this many validations without a better model.",
            ),
            "patience": (10, "Training stops after this many validations without a better model."),
            "epochs": (40, "Training stops after this many epochs at the latest."),
        },
    }
