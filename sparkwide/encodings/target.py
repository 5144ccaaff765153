"""Encodes a category as the mean label of the training rows that have it, which is known as target encoding."""

from collections.abc import Iterator
from typing import Self

import numpy as np
import pyarrow as pa

from sparkwide.encodings.categorical import Categorical
from sparkwide.encodings.graph import Graph
from sparkwide.encodings.numeric import Dense, Scaling, fit_scaling, with_quantiles
from sparkwide.encodings.spec import Arrays, Evidence, Kind, Need
from sparkwide.encodings.vector import as_vectors
from sparkwide.encodings.vocabulary import Vocabularies
from sparkwide.storage.manifests import Record
from sparkwide.tasks.target import Link, linked
from sparkwide.values.column import Column


class Prior(Record):
    """One label's means over all rows in the sums, towards which the means of rare values are smoothed."""

    link: Link
    means: tuple[float, ...]


class TargetStatistics(Categorical, Dense):
    """Replaces a category with its smoothed mean of each label, followed by the logarithm of its count.

        mean  = link((Σ w·y + s·prior) / (Σ w + s))
        count = log(1 + Σ w)

    The sums run over the rows with the same value, where w is a row's weight, y is its label and s is `smoothing`. A
    training row must not see its own label, so `dataset/statistics.py` gives it the sums of other rows.

    Example:
        [[features]]
        columns = ["merchant_id"]
        encoding = "target"
        smoothing = 10

    Micci-Barreca, "A Preprocessing Scheme for High-Cardinality Categorical Attributes", 2001.
    """

    FITTED, READS_LABELS = ("priors", "until", "width", "scalings"), True

    smoothing: float = 3.0
    half_life: float | None = None
    max_size: int = 1_000_000
    priors: tuple[Prior, ...] = ()
    until: float | None = None
    """The time of the last row in the sums if the split is by time, and otherwise None."""

    def token(self, column: Column) -> pa.Array:
        return super().token(column).fill_null(0)  # A missing value gets statistics like any other category.

    def encode(self, tokens: Arrays, vocabularies: Vocabularies) -> pa.Array:
        return self.of_sums(vocabularies.look_up(self.name, tokens[self.stored].to_numpy()))

    def of_sums(self, sums: np.ndarray) -> pa.Array:
        return as_vectors(self.statistics(sums))

    def statistics(self, sums: np.ndarray) -> np.ndarray:
        """Returns the [rows, width] statistics. A row of `sums` has each label's weight and then its weighted sums."""
        weights, means = zip(*self._by_label(sums), strict=True)
        return np.hstack([*means, np.log1p(np.max(weights, axis=0))])

    def _by_label(self, sums: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for prior in self.priors:
            weight, own, sums = np.hsplit(sums, [1, 1 + len(prior.means)])
            means = (own + self.smoothing * np.array(prior.means)) / (weight + self.smoothing)
            yield weight, linked(prior.link, means)

    def portable(self, graph: Graph, token: str, vocabularies: Vocabularies) -> str:
        keys, sums = vocabularies.entries(self.name)
        return graph.look_up(keys, self.statistics(sums).astype(np.float32), token)

    @property
    def needs(self) -> Need | None:
        return "label totals"

    def fit(self, evidence: Evidence) -> Self:
        found = evidence.label_totals(self)
        priors = [Prior(link=link, means=sums[1:] / sums[0]) for link, sums in found.by_label]
        return self.changed(priors=priors, until=found.until, width=1 + sum(len(prior.means) for prior in priors))

    def fit_scalings(self, sample: np.ndarray) -> list[Scaling]:
        return [with_quantiles(fit_scaling(values, "standard"), values) for values in sample.T]

    @property
    def places(self) -> list[str]:
        means = ["’s mean label"] if self.width == 2 else [f"’s mean label {n}" for n in range(1, self.width)]
        return [*means, "’s count"]

    @property
    def kind(self) -> Kind:
        return "vector"
