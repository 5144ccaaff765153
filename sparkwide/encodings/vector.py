"""Encodes a list of numbers that has a fixed length, such as the embedding of a text."""

from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.config import Feature
from sparkwide.config.features import MAX_BAG_WIDTH
from sparkwide.encodings.numeric import Dense, Scaling, as_stored, fit_scaling, with_quantiles
from sparkwide.encodings.spec import Arrays, Evidence, Kind, Need, counted
from sparkwide.encodings.vocabulary import Vocabularies
from sparkwide.errors import DataError
from sparkwide.values.column import Column
from sparkwide.values.lists import lengths_of, lists_of

_MOST_EMBEDDED = 50  # A longer vector is mostly an embedding already, and `model.number_dim` leaves it as it is.


class Vector(Dense):
    """Passes a vector to the network, with each element scaled as `numeric` would scale it.

    Example:
        [[features]]
        columns = ["title_embedding"]
        encoding = "vector"
        length = 384

    If a vector is missing or empty, all of its elements count as missing.
    """

    FITTED, TOKEN, TAKES_VECTORS = ("length", "width", "scalings"), "vector", True

    length: int = 0
    """The number of elements in each vector. It is 0 while it still has to be found in the data."""
    transform: str = "auto"

    @classmethod
    def of(cls, block: Feature, **identity: Any) -> list[Self]:
        return super().of(block, **identity, width=block.length or 1)

    def token(self, column: Column) -> pa.Array:
        vectors = column.vectors(self.separator or ",")
        lengths = lengths_of(vectors)
        if self.length:
            wrong, rule = (lengths > 0) & (lengths != self.length), f"which must have {self.length:,} numbers"
        else:
            wrong, rule = lengths > MAX_BAG_WIDTH, f"which may have {MAX_BAG_WIDTH:,} numbers"
        column.flag(wrong, rule, counted(lengths))
        numbers = as_stored(column.items(vectors).numbers().to_numpy(zero_copy_only=False))
        return lists_of(lengths * ~wrong, numbers.filter(np.repeat(~wrong, lengths)))

    def encode(self, tokens: Arrays, vocabularies: Vocabularies) -> pa.Array:
        vectors = tokens[self.stored]
        numbers = np.full((len(vectors), self.width), np.nan, np.float32)
        numbers[lengths_of(vectors) > 0] = vectors.flatten().to_numpy().reshape(-1, self.width)
        return as_vectors(numbers)

    @property
    def needs(self) -> Need | None:
        return None if self.length else "span"

    def spanned(self, tokens: pa.Array) -> pa.Array:
        return pc.if_else((lengths := lengths_of(tokens)) > 0, lengths, None)

    def fit(self, evidence: Evidence) -> Self:
        shortest, longest = evidence.span(self)
        if shortest != longest or not longest:
            raise DataError(
                f"Column {self.columns[0]!r} has vectors of {shortest:,} to {longest:,} numbers. "
                "Set length to the right one, and any other makes a bad row."
            )
        return self.changed(length=longest, width=longest)

    def fit_scalings(self, sample: np.ndarray) -> list[Scaling]:
        first, *later = (fit_scaling(values, self.transform) for values in sample.T)
        if self.width <= _MOST_EMBEDDED:
            first, *later = map(with_quantiles, (first, *later), sample.T)
        # One flag is enough to tell the network that the vector is missing.
        return [first, *(scaling.changed(flags_missing=False) for scaling in later)]

    @property
    def places(self) -> list[str]:
        return [f"[{place}]" for place in range(self.width)]

    @property
    def kind(self) -> Kind:
        return "vector"


def as_vectors(numbers: np.ndarray) -> pa.Array:
    """Returns a [rows, width] array as a stored column of lists."""
    return lists_of(np.full(len(numbers), numbers.shape[1]), as_stored(numbers))
