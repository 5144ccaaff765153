"""Encodes categories with the hashing trick, which needs no vocabulary."""

from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.encodings.categorical import Categorical
from sparkwide.encodings.graph import UINT64, Graph
from sparkwide.encodings.spec import Evidence, Need
from sparkwide.encodings.vocabulary import Vocabularies
from sparkwide.errors import JobError
from sparkwide.values.column import Columns

_MOST_BUCKETS = 50_000_000


class Hash(Categorical):
    """Gives each category the id that its hash selects among a fixed number of buckets.

        id = XXH64(text) mod buckets

    The hash is unsigned. A missing value gets the id `buckets`, which comes after all the others.

    Example:
        [[features]]
        columns = ["user_id"]
        encoding = "hash"
        buckets = 1_000_000

    Weinberger et al., "Feature Hashing for Large Scale Multitask Learning", 2009.
    """

    MISSING_KEY, TAKES_BAGS, is_hashed = 0, True, True

    def ids(self, tokens: pa.Array, vocabularies: Vocabularies) -> np.ndarray:
        hashes, buckets = super().ids(tokens, vocabularies).view(np.uint64), np.uint64(self.buckets)
        # NumPy divides by a constant far faster than it takes a remainder.
        return hashes - hashes // buckets * buckets

    def portable_ids(self, graph: Graph, token: str, vocabularies: Vocabularies) -> str:
        return graph("Mod", graph("Cast", token, to=UINT64), np.uint64(self.buckets))

    @property
    def needs(self) -> Need | None:
        return None if "buckets" in self.given else "distinct"

    def fit(self, evidence: Evidence) -> Self:
        """Sizes the table from the number of distinct values.

        A feature with few values gets more buckets for each, because a collision among few values costs the most.
        In a warm start the table grows only by a whole factor, so that each new bucket lies within one earlier bucket.
        """
        distinct = evidence.distinct(self)
        wanted = min(max(1024, min(16 * distinct, 32_768), 4 * distinct), _MOST_BUCKETS)
        return self.changed(buckets=self.buckets * max(wanted // self.buckets, 1) if self.buckets else wanted)

    def tokens(self, columns: Columns) -> dict[str, pa.Array]:
        values = columns[self.columns[0]].values
        if columns.fitting and pa.types.is_list(values.type) and pa.types.is_floating(values.type.value_type):
            items = values.flatten()
            if pc.any(pc.less(pc.floor(items), items)).as_py():
                raise JobError(
                    f"Column {self.columns[0]!r} holds lists of fractions. "
                    'Set encoding = "vector", or if each is a category, "onehot".'
                )
        return super().tokens(columns)
