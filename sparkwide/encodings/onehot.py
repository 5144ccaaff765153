"""Encodes categories with a vocabulary of the values that training has seen."""

from collections.abc import Collection, Mapping
from typing import Self

import numpy as np
import pyarrow as pa

from sparkwide.core.hashing import xxh64
from sparkwide.encodings.categorical import Categorical
from sparkwide.encodings.graph import Graph
from sparkwide.encodings.spec import Evidence, Meaning, Need
from sparkwide.encodings.vocabulary import FIRST_KNOWN_ID, MISSING_ID, UNKNOWN_ID, Vocabularies
from sparkwide.values.column import Column, is_hashed

DEFAULT_MAX_SIZE = 10_000_000


class OneHot(Categorical):
    """Gives each value in the vocabulary a separate id.

    Example:
        [[features]]
        columns = ["country"]
        encoding = "onehot"
        min_count = 5

    A missing value has id 0 and an unknown value has id 1. The vocabulary follows, with the most frequent value first.
    It holds at most `max_size` values, and a warm start evicts those that were seen longest ago to make room.
    """

    MISSING_KEY, TAKES_BAGS, has_vocabulary, unknown_id = 0, True, True, UNKNOWN_ID

    min_count: int = 1
    max_size: int | None = None
    vocabulary: tuple[str, ...] = ()
    forget_after: int | None = None

    def token(self, column: Column) -> pa.Array:
        return column.keys() if is_hashed(column.values.type) else column.texts(normalize=self.normalize)

    def ids(self, tokens: pa.Array, vocabularies: Vocabularies) -> np.ndarray:
        if tokens.type == pa.int64():  # Encoded files hold the texts' keys.
            return vocabularies.look_up(self.owner, super().ids(tokens, vocabularies))
        return vocabularies.look_up(self.owner, xxh64(tokens))

    def portable_ids(self, graph: Graph, token: str, vocabularies: Vocabularies) -> str:
        return graph.look_up(*vocabularies.entries(self.owner), token)

    @property
    def needs(self) -> Need | None:
        return "vocabulary"

    def fit(self, evidence: Evidence) -> Self:
        return self.changed(buckets=evidence.vocabulary(self))

    def meanings(self, ids: Collection[int], vocabularies: Vocabularies) -> Mapping[int, Meaning]:
        return vocabularies.values_of(self.owner, ids)

    @property
    def missing_id(self) -> int:
        return MISSING_ID

    @property
    def size(self) -> int:
        return self.buckets + FIRST_KNOWN_ID
