"""Encodes a category as four short hashes in place of one long one, which keeps its table small."""

import math
from typing import Any, Self

import numpy as np
import pyarrow as pa

from sparkwide.config import Feature
from sparkwide.encodings.categorical import Categorical
from sparkwide.encodings.graph import INT32, UINT64, Graph
from sparkwide.encodings.spec import PADDING, Arrays, Evidence, Kind, Need
from sparkwide.encodings.vocabulary import Vocabularies
from sparkwide.errors import JobError
from sparkwide.values.lists import lists_of

_PARTS = 4
_MOST_BUCKETS = _PARTS << 16


class SplitHash(Categorical):
    """Gives each category a bag of four ids, one from each 16 bits of its hash.

    With W = `buckets` / 4, the k-th 16 bits of XXH64(text) give the id k·W + (bits mod W). A missing value has no ids.

    Example:
        [[features]]
        columns = ["user_id"]
        encoding = "split_hash"
        distinct = 1_000_000

    Two values collide only if all four ids agree, so n values need only about 4·√n ids.
    """

    is_hashed = True

    width: int = _PARTS

    @classmethod
    def of(cls, block: Feature, **identity: Any) -> list[Self]:
        (feature,) = super().of(block, **identity)
        return [feature._with_buckets(block.buckets or (buckets_for(block.distinct) if block.distinct else 0))]

    def encode(self, tokens: Arrays, vocabularies: Vocabularies) -> pa.Array:
        hashes, each = tokens[self.stored], self.buckets // _PARTS
        bits = hashes.drop_null().to_numpy().astype(">i8").view(">u2").reshape(-1, _PARTS).astype(np.int32)
        ids = np.arange(_PARTS, dtype=np.int32) * each + bits % each
        return lists_of(_PARTS * hashes.is_valid().to_numpy(zero_copy_only=False), pa.array(ids.ravel()))

    def portable(self, graph: Graph, token: str, vocabularies: Vocabularies) -> str:
        hashes, each = graph("Unsqueeze", token, [1]), self.buckets // _PARTS
        shifted = graph(
            "BitShift", graph("Cast", hashes, to=UINT64), np.array([48, 32, 16, 0], np.uint64), direction="RIGHT"
        )
        ids = graph("Cast", graph("Mod", graph("Mod", shifted, np.uint64(1 << 16)), np.uint64(each)), to=INT32)
        ids = graph("Add", ids, np.arange(_PARTS, dtype=np.int32) * each)
        return graph("Where", graph("Equal", hashes, 0), np.int32(PADDING), ids)

    @property
    def needs(self) -> Need | None:
        return None if self.buckets else "exact distinct"

    def fit(self, evidence: Evidence) -> Self:
        return self._with_buckets(buckets_for(evidence.distinct(self)))

    @property
    def kind(self) -> Kind:
        return "bag"

    @property
    def size(self) -> int:
        return self.buckets

    def _with_buckets(self, buckets: int) -> Self:
        if buckets > _MOST_BUCKETS:
            raise JobError(f"{self.name}: split_hash reaches {_MOST_BUCKETS:,} inputs, not {buckets:,}. Use hash.")
        return self.changed(buckets=buckets)


def buckets_for(distinct: int) -> int:
    """Returns the number of buckets for n distinct values, which is max(32, 4·ceil(√n))."""
    return max(32, _PARTS * (math.isqrt(max(distinct, 1) - 1) + 1))
