"""Makes each query's list of items from a bundle's catalogue, in the same way for every caller.

catalogue/items.parquet    each item with its key and its counts of events, sorted by key
catalogue/vectors.npy      the item tower's vector for each
catalogue/index.faiss      an index of them, if they are too many to search exactly
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from sparkwide.dataset.catalogue import (
    END,
    FOLDER,
    HALF_LIVES,
    KEY,
    OWN_COUNTS,
    OWN_KEYS,
    CatalogueManifest,
    read_items,
)
from sparkwide.encodings.vocabulary import places_among
from sparkwide.retrieval import search
from sparkwide.retrieval.blend import Blend, Pairs
from sparkwide.retrieval.search import Effort, Index
from sparkwide.storage.location import Location
from sparkwide.values.lists import lengths_of

VECTORS, INDEX = "vectors.npy", "index.faiss"
_QUERIES_AT_ONCE = 256


class RecommenderManifest(CatalogueManifest):
    blend: Blend
    effort: Effort | None = None


class Asked(NamedTuple):
    """Some queries: the user tower's vector for each, and the counts of the items that each has taken."""

    vectors: np.ndarray
    own: Pairs

    def part(self, rows: np.ndarray) -> "Asked":
        """Returns the queries at these ascending indices."""
        own = self.own.where(np.isin(self.own.rows, rows))
        return Asked(self.vectors[rows], own._replace(rows=rows.searchsorted(own.rows)))


@dataclass(frozen=True)
class Recommender:
    manifest: RecommenderManifest
    items: pa.Table
    vectors: np.ndarray
    index: Index | None = None
    _biases: dict[tuple[Blend, str], np.ndarray] = field(default_factory=dict)

    @classmethod
    def open(cls, root: Location) -> Self:
        """Opens the catalogue of a local bundle."""
        manifest, folder = RecommenderManifest.find(root / FOLDER), root / FOLDER
        assert manifest
        index = Index.read((folder / INDEX).path) if manifest.effort else None
        return cls(manifest, read_items(root), np.asarray(np.load((folder / VECTORS).path, mmap_mode="r")), index)

    @cached_property
    def values(self) -> pa.Array:
        return self.items[self.manifest.item].combine_chunks()

    @cached_property
    def keys(self) -> np.ndarray:
        return np.asarray(self.items[KEY])

    def asked(self, vectors: np.ndarray, queries: pa.RecordBatch) -> Asked:
        counts = queries[OWN_COUNTS].flatten().to_numpy().reshape(-1, len(HALF_LIVES))
        own = self.pairs_of(queries[OWN_KEYS])._replace(values=counts)
        return Asked(vectors, own.where(own.items < len(self.keys)))

    def pairs_of(self, keys: pa.Array) -> Pairs:
        """Returns the pairs of some lists of keys. An item that the catalogue lacks gets the index after its last."""
        items = places_among(self.keys, keys.flatten().to_numpy())
        return Pairs(np.arange(len(keys)).repeat(lengths_of(keys)), items, np.ones(len(items)))

    def cut_at(self, moment: float) -> str:
        """Returns the last cut at or before a time, whose counts know nothing of what followed."""
        cuts = self.manifest.cuts
        return next((name for name in reversed(cuts) if cuts[name] <= moment), next(iter(cuts)))

    def biases(self, blend: Blend, cut: str) -> np.ndarray:
        if (blend, cut) not in self._biases:
            self._biases[blend, cut] = blend.biases(self.manifest.counts(self.items, cut))
        return self._biases[blend, cut]

    def top(
        self,
        asked: Asked,
        k: int,
        *,
        cut: str = END,
        blend: Blend | None = None,
        eligible: np.ndarray | None = None,
        is_exact: bool = False,
    ) -> Pairs:
        """Returns each query's best k items with their scores, best first. `eligible` is a mask of the items."""
        blend, found = blend or self.manifest.blend, []
        biases = self.biases(blend, cut) if eligible is None else np.where(eligible, self.biases(blend, cut), -np.inf)
        for start in range(0, max(len(asked.vectors), 1), _QUERIES_AT_ONCE):
            part = asked.part(np.arange(start, min(start + _QUERIES_AT_ONCE, len(asked.vectors))))
            queries = blend.model * part.vectors
            new = self._new_items(queries, biases, part.own, k, is_exact=is_exact)
            own = part.own.where(np.isfinite(biases[part.own.items]) & blend.repeats)
            rows, items = np.append(new.rows, own.rows), np.append(new.items, own.items)
            # Scores are worked out again in float64, so that they do not depend on how an item was found.
            scores = np.einsum("ij,ij->i", queries[rows], self.vectors[items], dtype=np.float64) + biases[items]
            scores[len(new.rows) :] += blend.bonuses(own.values)
            best = Pairs(rows + start, items, scores).where(np.lexsort((items, -scores, rows)))
            found.append(best.where(ranks_of(best) <= k))
        return Pairs(*map(np.concatenate, zip(*found, strict=True)))

    def recall(self, asked: Asked, k: int, *, cut: str = END, eligible: np.ndarray | None = None) -> float:
        """Returns the share of the exact best items that the index finds for these queries."""
        found, wanted = (self.top(asked, k, cut=cut, eligible=eligible, is_exact=x) for x in (False, True))
        return float(np.mean(found.places_of(wanted) >= 0)) if len(wanted.rows) else 1.0

    def _new_items(self, queries: np.ndarray, biases: np.ndarray, own: Pairs, k: int, *, is_exact: bool) -> Pairs:
        """Returns each query's best k among the items that it has not taken."""
        usable = np.flatnonzero(np.isfinite(biases))
        if not (len(queries) and len(usable)):
            return Pairs(np.empty(0, int), np.empty(0, int), np.empty(0))
        if not queries.any():  # The order is then the same for all, so only its start can matter.
            order = usable[np.argsort(-biases[usable], kind="stable")]
            usable = np.sort(order[: k + np.bincount(own.rows, minlength=1).max()])
            biases = biases.copy()
            biases[order] = -np.arange(len(order))
        if len(usable) <= search.EXACT_UP_TO and len(usable) < len(biases):
            own = own.where(np.isin(own.items, usable))
            found = search.exact(
                queries, self.vectors[usable], biases[usable], own._replace(items=usable.searchsorted(own.items)), k
            )
            return found._replace(items=usable[found.items])
        if is_exact or not (self.index and self.manifest.effort):
            return search.exact(queries, self.vectors, biases, own, k)
        found = self.index.search(queries, self.vectors, biases, own, k, self.manifest.effort)
        if not len(short := np.flatnonzero(np.bincount(found.rows, minlength=len(queries)) < k)):
            return found
        part = Asked(queries, own).part(short)
        again = search.exact(part.vectors, self.vectors, biases, part.own, k)
        both = found.where(~np.isin(found.rows, short)), again._replace(rows=short[again.rows])
        return Pairs(*map(np.concatenate, zip(*both, strict=True)))


def ranks_of(lists: Pairs) -> np.ndarray:
    """Returns each pair's rank from 1 in its query's list."""
    return np.arange(1, len(lists.rows) + 1) - lists.rows.searchsorted(lists.rows)


def quality_of(lists: Pairs, taken: Pairs, queries: int, k: int) -> pa.StructArray:
    """Returns the NDCG and the recall of each query's list, given the distinct items that its user went on to take."""
    is_hit, wanted = taken.places_of(lists) >= 0, np.bincount(taken.rows, minlength=queries)
    discounts = 1 / np.log2(np.arange(k) + 2)
    gains = np.bincount(lists.rows, is_hit * discounts[ranks_of(lists) - 1], queries)
    ndcg = gains / discounts.cumsum()[np.minimum(wanted, k) - 1]
    return pa.StructArray.from_arrays([ndcg, np.bincount(lists.rows, is_hit, queries) / wanted], ["ndcg", "recall"])
