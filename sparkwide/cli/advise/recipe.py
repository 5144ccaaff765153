"""What makes the model strong, beyond an encoding for each column, in step with the size of the data.

On few rows, an id is seen too seldom to learn its embedding, and statistics of the label stand in for it. On many,
embeddings do as well, and one pass over them is most of the work.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from sparkwide.cli.advise.crosses import Cross, find_crosses
from sparkwide.cli.advise.label import Outcome
from sparkwide.cli.advise.sample import Column
from sparkwide.cli.advise.uses import FEW_VALUES, Use
from sparkwide.encodings.bucketize import DEFAULT_BUCKETS, fit_edges

Block = tuple[str, dict[str, Any]]
"""A comment, and the keys of a `[[features]]` block."""

_MANY_ROWS = 1_000_000
_FEWEST_ROWS = 500  # below this, validation is too noisy to steer by
_MOST_STATISTICS = 100
_MOST_EMBEDDED_NUMBERS = 200


class Budget(NamedTuple):
    pairs: int
    triples: int
    small_crosses: int


@dataclass(frozen=True)
class Recipe:
    blocks: list[Block]
    sections: dict[str, dict[str, tuple[Any, str]]]
    """By section and key: the value, and why."""


def recipe_for(columns: list[Column], uses: dict[str, Use], outcome: Outcome, training: np.ndarray) -> Recipe:
    """`training` says which rows of the sample are for training. No other's label is looked at."""
    rows = columns[0].rows
    if rows < _FEWEST_ROWS:
        return Recipe([], {})
    is_large = rows >= _MANY_ROWS
    plain = [c for c in columns if not c.is_nested and (own := uses[c.name].encodings) and "separator" not in own[0]]
    categories = [c for c in plain if any(x["encoding"] in ("onehot", "hash") for x in uses[c.name].encodings)]
    numbers = [c for c in plain if uses[c.name].encodings[0]["encoding"] == "numeric"]
    # A number whose values recur may be a code or a tariff as well.
    recurring = [c for c in numbers if c not in categories and len(c.counts) < c.present / 20]
    counted = (
        [] if is_large else [c for c in (*categories, *recurring) if len(c.counts) > FEW_VALUES][:_MOST_STATISTICS]
    )

    blocks: list[Block] = []
    for keys in ({}, {"normalize": True}):
        if names := [c.name for c in counted if ("normalize" in uses[c.name].encodings[0]) == bool(keys)]:
            comment = "Each value's mean label and count, from other rows only."
            blocks.append((comment, {"columns": names, "encoding": "target"} | keys))
    budget = Budget(0, 0, 0) if rows >= 100 * _MANY_ROWS else Budget(2, 0, 2) if is_large else Budget(24, 8, 8)
    crosses = list(_crosses(categories, numbers, outcome, training, budget))
    width = len(numbers) + 2 * (len(counted) + len(crosses))
    model: dict[str, tuple[Any, str]] = {}
    if len(plain) == sum(
        bool(uses[c.name].encodings) for c in columns
    ):  # a list has no statistics, so it keeps its wide weights
        model["type"] = ("mlp", "on so few rows, a wide part would overfit before the layers have learned")
    if 0 < width <= _MOST_EMBEDDED_NUMBERS:
        model["number_dim"] = (8, "numbers get piecewise-linear embeddings")
    return Recipe(blocks + crosses, _sections(is_large, model))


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
    few = {c.name for c in categories if len(c.counts) <= FEW_VALUES}

    def chosen(found: list[Cross], count: int, encoding: str) -> Iterator[Block]:
        # A frequent value's statistic would only name its fold, so a cross of small columns gets ids.
        for cross in [x for x in found if (set(x.members) <= few) == (encoding == "onehot")][:count]:
            comment = f"Together they explain {cross.share:.1%} of what single columns leave."
            yield comment, {"cross": list(cross.members), "encoding": encoding}

    yield from chosen(pairs, budget.pairs, "target")
    yield from chosen(triples, budget.triples, "target")
    yield from chosen(sorted(pairs + triples, key=lambda x: -x.share), budget.small_crosses, "onehot")


def _sections(is_large: bool, model: dict[str, tuple[Any, str]]) -> dict[str, dict[str, tuple[Any, str]]]:
    validations = {"validations": (4, "in each epoch")}
    if is_large:
        return {"train": validations | {"patience": (2, "validations without a gain end training")}}
    return {
        "model": model,
        "optimizer.layers": {"learning_rate": (0.003, "of the embeddings too")},
        "train": validations
        | {
            "average": (1, "epochs over which the weights are averaged"),
            "absence_decay": (1, "holds rare ids back"),
            "plateau_factor": (0.5, "the rate is halved..."),
            "plateau_patience": (2, "...after this many validations without a gain,"),
            "patience": (6, "and training ends after this many"),
        },
    }
