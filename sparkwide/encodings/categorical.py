"""What the encodings of categories share: a value counts by its canonical text."""

import pyarrow as pa

from sparkwide.encodings.spec import FeatureSpec
from sparkwide.values import lists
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

    def texts(self, columns: Columns) -> pa.Array:
        """What is hashed: a text for each row, or a list of them."""
        column = self.source(columns)
        if not self.is_bag:
            return column.texts(normalize=self.normalize)
        bags = column.bags(self.separator)
        return lists.lists_of(lists.lengths_of(bags), self.items(column, bags).texts(normalize=self.normalize))
