"""Finds the items whose vectors have the largest products with a query's, exactly or through a Faiss index."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkwide.errors import JobError
from sparkwide.retrieval.blend import Pairs
from sparkwide.storage.manifests import Record

EXACT_UP_TO = 100_000
"""A catalogue of up to this many items is searched exactly."""
TUNED_FOR = 100
"""The length of the lists by which an index is tuned. It fetches no fewer items for a shorter one."""
_SCORES_AT_ONCE = 1 << 24
_BIAS_WIDTH = 16
_ITEMS_A_LIST, _TRAINED_A_LIST, _ADDED_AT_ONCE = 1000, 50, 1 << 16


class Effort(Record):
    """How hard an index searches, and the share of the exact top 100 that it found with that for some users."""

    probes: int
    surplus: int
    """The index returns this many times the items wanted, and their exact scores choose among them."""
    recall: float = 0.0


def exact(queries: np.ndarray, vectors: np.ndarray, biases: np.ndarray, left_out: Pairs, k: int) -> Pairs:
    """Returns each query's k best items by queries·vectors + biases. An item whose bias is -inf is never returned."""
    width = min(len(vectors), max(_SCORES_AT_ONCE // max(len(queries), 1), k))
    found = []
    for start in range(0, len(vectors), width):
        scores = queries @ vectors[start : start + width].T
        scores += biases[start : start + width].astype(np.float32)
        own = left_out.where((left_out.items >= start) & (left_out.items < start + width))
        scores[own.rows, own.items - start] = -np.inf
        best = np.argpartition(scores, -(count := min(k, scores.shape[1])), axis=1)[:, -count:]
        found.append((best + start, np.take_along_axis(scores, best, 1)))
    items, scores = map(np.hstack, zip(*found, strict=True))
    return _best(items, scores, k)


def _best(items: np.ndarray, scores: np.ndarray, k: int) -> Pairs:
    best = np.argpartition(scores, -(count := min(k, scores.shape[1])), axis=1)[:, -count:]
    items, scores = (np.take_along_axis(x, best, 1).ravel() for x in (items, scores))
    return Pairs(np.arange(len(best)).repeat(count), items, scores).where(scores > -np.inf)


@dataclass(frozen=True)
class Index:
    """An inverted file of product codes. An item's bias is spread over further dimensions, so that it is coded well.

    Jégou, Douze and Schmid, "Product Quantization for Nearest Neighbor Search", 2011.
    """

    faiss_index: Any

    @classmethod
    def of(cls, vectors: np.ndarray, biases: np.ndarray, length: float) -> "Index":
        """Builds the index for queries whose vectors have this length."""
        width, lists = vectors.shape[1] + vectors.shape[1] % 2 + _BIAS_WIDTH, max(len(vectors) // _ITEMS_A_LIST, 1)
        scale = (width - _BIAS_WIDTH) ** 0.5 / length / _BIAS_WIDTH

        def extended(rows: np.ndarray | slice) -> np.ndarray:
            return _widened(vectors[rows], width, (biases[rows, None] - biases.mean()) * scale)

        index = faiss().index_factory(width, f"IVF{lists},PQ{width // 2}x4fs", faiss().METRIC_INNER_PRODUCT)
        index.cp.min_points_per_centroid = index.pq.cp.min_points_per_centroid = 1
        index.train(extended(np.s_[:: max(len(vectors) // (_TRAINED_A_LIST * lists), 1)]))  # Items are in hash order.
        for start in range(0, len(vectors), _ADDED_AT_ONCE):
            index.add(extended(np.s_[start : start + _ADDED_AT_ONCE]))
        return cls(index)

    @classmethod
    def read(cls, path: str) -> "Index":
        return cls(faiss().read_index(path))

    def to_bytes(self) -> bytes:
        return bytes(faiss().serialize_index(self.faiss_index))

    def efforts(self) -> list[Effort]:
        """Returns ways to search, from the fastest to the most thorough."""
        lists = self.faiss_index.nlist
        doubling = [*(2**power for power in range(3, (lists - 1).bit_length())), lists]
        efforts = [Effort(probes=probes, surplus=surplus) for probes in doubling for surplus in (3, 8)]
        return [*efforts, Effort(probes=lists, surplus=30)]

    def search(
        self, queries: np.ndarray, vectors: np.ndarray, biases: np.ndarray, left_out: Pairs, k: int, effort: Effort
    ) -> Pairs:
        """Does what `exact` does, but may miss some items, and may return fewer than k for a query."""
        most_left_out = min(np.bincount(left_out.rows, minlength=1).max(), effort.surplus * k)
        fetched = int((effort.surplus * max(k, TUNED_FOR) + most_left_out) / np.isfinite(biases).mean())
        lengths = np.linalg.norm(queries, axis=1, keepdims=True) / (self.faiss_index.d - _BIAS_WIDTH) ** 0.5
        options = faiss().SearchParametersIVF(nprobe=effort.probes)
        _, items = self.faiss_index.search(_widened(queries, self.faiss_index.d, lengths), fetched, params=options)
        scores = np.array([vectors[own] @ query for own, query in zip(items, queries, strict=True)]) + biases[items]
        fetched_pairs = Pairs(np.arange(len(items)).repeat(fetched), items.ravel().clip(0), items.ravel())
        scores[(items < 0) | (left_out.places_of(fetched_pairs) >= 0).reshape(items.shape)] = -np.inf
        return _best(items, scores, k)


def _widened(vectors: np.ndarray, width: int, filler: np.ndarray) -> np.ndarray:
    wide = np.zeros((len(vectors), width), np.float32)
    wide[:, : vectors.shape[1]], wide[:, -_BIAS_WIDTH:] = vectors, filler
    return wide


def faiss() -> Any:
    try:
        import faiss
    except ImportError:
        raise JobError(
            f"A catalogue of over {EXACT_UP_TO:,} items is searched with Faiss. Install faiss-cpu."
        ) from None
    return faiss
