"""Encodes a number as the range that it falls in."""

import math
from collections.abc import Collection, Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa

from sparkwide.config import Feature
from sparkwide.encodings.edges import still_fit
from sparkwide.encodings.graph import DOUBLE, FLOAT, Graph
from sparkwide.encodings.numeric import Numerical
from sparkwide.encodings.spec import Evidence, Meaning, Need
from sparkwide.encodings.vocabulary import Vocabularies

DEFAULT_BUCKETS = 32


class Bucketize(Numerical):
    """Gives each number the id of its bucket, which is the count of `edges` at or below it.

    Example:
        [[features]]
        columns = ["age"]
        encoding = "bucketize"
        edges = [18, 30, 50, 65]

    If the job gives no edges, they are the quantiles of the training rows. A warm start keeps them while they fit
    its rows. Otherwise it takes today's quantiles, and as many of the earlier edges as there is room for.
    """

    FITTED = ("buckets", "edges", "exact")

    edges: tuple[float, ...] = ()
    exact: bool = False
    """Whether to compare as float64. In float32, 0.7 falls in the same bucket whichever type it arrives in."""

    @classmethod
    def of(cls, block: Feature, **identity: Any) -> list[Self]:
        return super().of(block, **identity, buckets=len(block.edges) + 1 if block.edges else 0)

    def ids(self, tokens: pa.Array, vocabularies: Vocabularies) -> np.ndarray:
        return np.searchsorted(self._compared(np.array(self.edges)), self._compared(tokens), side="right")

    def portable_ids(self, graph: Graph, token: str, vocabularies: Vocabularies) -> str:
        narrowed = graph("Cast", graph("Cast", token, to=FLOAT), to=DOUBLE)
        compared = token if self.exact else graph("Where", graph("Less", graph("Abs", token), 2.0**24), narrowed, token)
        return graph.count_up_to(self._compared(np.array(self.edges)), compared)

    @property
    def needs(self) -> Need | None:
        return None if "edges" in self.given else "sample"

    def fit(self, evidence: Evidence) -> Self:
        sample = evidence.sample(self)
        edges = fit_edges(sample, self.given.get("buckets", DEFAULT_BUCKETS))
        if self.buckets and still_fit(self.edges, edges, sample):
            return self
        room = self.given.get("buckets", 2 * DEFAULT_BUCKETS) - 1 - len(edges)
        edges = tuple(np.union1d(edges, _thinned(np.setdiff1d(self.edges, edges), room)).tolist())
        return self.changed(edges=edges, buckets=len(edges) + 1)

    def buckets_in(self, earlier: Self) -> np.ndarray:
        """Returns, for each bucket, the bucket of `earlier` that holds its middle, or its finite end."""
        if self.edges == earlier.edges:
            return np.arange(self.buckets)
        edges = self._compared(np.array(self.edges))
        middles = [np.nextafter(edges[0], -math.inf), *(edges[:-1] / 2 + edges[1:] / 2), edges[-1]]
        return np.searchsorted(self._compared(np.array(earlier.edges)), middles, side="right")

    def meanings(self, ids: Collection[int], vocabularies: Vocabularies) -> Mapping[int, Meaning]:
        ends = (-math.inf, *self.edges, math.inf)
        return {id_: (ends[id_], ends[id_ + 1]) for id_ in ids if id_ < self.buckets}

    def _compared(self, numbers: np.ndarray | pa.Array) -> np.ndarray:
        numbers = np.asarray(numbers, np.float64)
        small = np.abs(numbers) < 2**24  # Beyond this limit, float32 would merge whole numbers.
        return numbers if self.exact else np.where(small, np.where(small, numbers, 0).astype(np.float32), numbers)


def _thinned(edges: np.ndarray, most: int) -> np.ndarray:
    return edges[np.linspace(0, len(edges) - 1, np.clip(most, 0, len(edges))).round().astype(int)]


def fit_edges(values: np.ndarray, buckets: int) -> tuple[float, ...]:
    """Returns edges at the quantiles of `values`. Each edge is a value that starts a bucket.

    A value that is common enough to fill several quantiles gets a bucket to itself.
    """
    present = np.sort(values[np.isfinite(values)])
    if not len(present):
        return ()
    distinct = np.unique(present)
    if len(distinct) <= buckets:
        return tuple(distinct[1:].tolist())
    quantiles = present[np.arange(buckets) * len(present) // buckets]
    edges, repeats = np.unique(quantiles, return_counts=True)
    after_crowds = np.searchsorted(distinct, edges[repeats > 1]) + 1
    edges = np.union1d(edges, distinct[after_crowds[after_crowds < len(distinct)]])
    if (remaining := buckets - len(edges)) > buckets // 2 and len(rest := present[~np.isin(present, edges)]):
        edges = np.union1d(edges, rest[np.arange(remaining) * len(rest) // remaining])
    return tuple(edges[1:].tolist())
