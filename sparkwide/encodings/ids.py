"""Encodes whole numbers that are ids already."""

from collections.abc import Collection, Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.config import Feature
from sparkwide.config.features import MAX_TABLE_ROWS
from sparkwide.encodings.graph import Graph
from sparkwide.encodings.spec import PADDING, Evidence, FeatureSpec, Meaning, Need
from sparkwide.encodings.vocabulary import Vocabularies
from sparkwide.errors import DataError
from sparkwide.values.column import Column, Columns


class Ids(FeatureSpec):
    """Uses each whole number as its id, counted from `first_id`.

        id = value − first_id

    Example:
        [[features]]
        columns = ["item_index"]
        encoding = "ids"
        buckets = 50_000

    A value of -1 means missing. Any other value outside the table makes a bad row.
    """

    FITTED, TAKES_BAGS = ("buckets", "first_id", "grows"), True

    first_id: int | None = 0
    """The value that gets id 0. It is None while it still has to be found in the data."""
    grows: bool = False
    """Whether `buckets` grows to fit the data, which it does when the job has not set it."""

    @classmethod
    def of(cls, block: Feature, **identity: Any) -> list[Self]:
        return super().of(block, **identity, grows=not block.buckets)

    def with_declared_ids(self, size: int, *, may_start_at_1: bool) -> Self:
        is_open = may_start_at_1 and "first_id" not in self.given
        return self.changed(buckets=self.buckets or size, first_id=None if is_open else self.first_id)

    def continuing(self, earlier: Self) -> Self:
        return super().continuing(earlier).changed(buckets=max(self.buckets, earlier.buckets))

    def tokens(self, columns: Columns) -> dict[str, pa.Array]:
        widest = self.changed(buckets=MAX_TABLE_ROWS) if columns.fitting and self.grows else self
        return FeatureSpec.tokens(widest, columns)

    def token(self, column: Column) -> pa.Array:
        ids = column.whole_numbers()
        first, last = self.first_id or 0, self.buckets - 1 + (1 if self.first_id is None else self.first_id)
        outside = pc.or_(pc.less(ids, first), pc.greater(ids, last))
        column.flag(pc.and_(outside, pc.not_equal(ids, PADDING)), f"whose ids must lie between {first} and {last}")
        return pc.if_else(outside, None, ids)

    def ids(self, tokens: pa.Array, vocabularies: Vocabularies) -> np.ndarray:
        return super().ids(tokens, vocabularies) - (self.first_id or 0)

    def portable_ids(self, graph: Graph, token: str, vocabularies: Vocabularies) -> str:
        ids = graph("Sub", token, self.first_id or 0)
        inside = graph("And", graph("GreaterOrEqual", ids, 0), graph("Less", ids, self.buckets))
        outside = graph("Not", graph("Or", inside, graph("Equal", token, PADDING)))
        return graph.refusing(outside, f"Column {self.columns[0]!r} has an id outside its table", ids)

    @property
    def needs(self) -> Need | None:
        return "span" if self.grows or self.first_id is None else None

    def fit(self, evidence: Evidence) -> Self:
        least, greatest = evidence.span(self)
        first = min(least, 1) if self.first_id is None else self.first_id
        if greatest - first >= self.buckets and not self.grows:
            raise DataError(
                f"Column {self.columns[0]!r} has the id {greatest}, but its ids must lie between {first} and "
                f"{first + self.buckets - 1}. Train with more buckets, or with the encoding onehot or hash."
            )
        return self.changed(first_id=first, buckets=max(self.buckets, greatest - first + 1))

    def meanings(self, ids: Collection[int], vocabularies: Vocabularies) -> Mapping[int, Meaning]:
        return {id_: str(id_ + (self.first_id or 0)) for id_ in ids if id_ < self.buckets}

    @property
    def inputs(self) -> int:
        """The number of columns in a sparse matrix. None is added for missing values, so the ids keep their range."""
        return self.buckets
