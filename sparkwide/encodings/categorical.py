"""Holds what the encodings of categories share: they identify a value by its canonical text."""

import pyarrow as pa

from sparkwide.encodings.spec import FeatureSpec
from sparkwide.values.column import Column, Columns
from sparkwide.values.text import cross_text


class Categorical(FeatureSpec):
    TOKEN = "hash"

    normalize: bool = False

    def token(self, column: Column) -> pa.Array:
        return column.keys(normalize=self.normalize)

    def source(self, columns: Columns) -> Column:
        first = columns[self.columns[0]]
        if not self.is_cross:
            return first
        return first.holding(cross_text([columns[name].texts(normalize=self.normalize) for name in self.columns]))
