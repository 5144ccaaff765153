"""Encodes small batches faster by concatenating the columns that are read in the same way.

With only a few rows, the overhead of each call into Arrow costs more than the work on the values.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa

from sparkwide.encodings.spec import FeatureSpec
from sparkwide.encodings.vocabulary import Vocabularies
from sparkwide.errors import DataError
from sparkwide.values.checks import Checks
from sparkwide.values.column import Columns
from sparkwide.values.spelling import Spelling

FEW_ROWS = 64


class Stack(NamedTuple):
    """A group of features that all turn a given value into the same token."""

    features: list[FeatureSpec]
    encode_alike: bool
    """Whether the features also turn a given token into the same stored value."""

    def encode(self, columns: Columns, vocabularies: Vocabularies) -> Iterator[tuple[str, pa.Array]]:
        """Yields each stored column with its name.

        Columns that were concatenated with a bad value are left out. The caller then encodes them one by one, so that
        the error names the right column.
        """
        rows, arrays = len(columns), [columns.arrays[columns.spelled(f.columns[0])] for f in self.features]
        usual = next((array.type for array in arrays if array.null_count < rows), pa.null())
        by_type: dict[pa.DataType, list[tuple[FeatureSpec, pa.Array]]] = defaultdict(list)
        for feature, array in zip(self.features, arrays, strict=True):
            kind = array.type if array.null_count < rows else usual
            by_type[kind].append((feature, array if array.null_count < rows else pa.nulls(rows, kind)))
        for members in by_type.values():
            first, values = members[0][0], pa.concat_arrays([array for _, array in members])
            stacked = Columns({first.columns[0]: values}, Checks(len(values)), columns.spellings)
            try:
                tokens = first.tokens(stacked)[first.stored]
            except DataError:
                continue
            if stacked.checks.problems:
                continue
            whole = first.encode({first.stored: tokens}, vocabularies) if self.encode_alike else tokens
            for place, (feature, _) in enumerate(members):
                own = whole.slice(place * rows, rows)
                yield feature.stored, own if self.encode_alike else feature.encode({feature.stored: own}, vocabularies)


def stacks_of(
    features: Iterable[FeatureSpec], fixed: Collection[str], spelling_of: Callable[[str], Spelling]
) -> list[Stack]:
    """Groups the features that read a single category or number into stacks."""
    alike: dict[tuple[object, ...], list[FeatureSpec]] = defaultdict(list)
    for f in features:
        if f.TOKEN in ("hash", "number") and not (f.is_bag or f.is_cross or f.IN_CROSSES or f.columns[0] in fixed):
            alike[type(f), f.model_dump_json(include={"given"}), spelling_of(f.columns[0]).rules].append(f)
    return [Stack(own, len(set(map(_encoding_of, own))) == 1) for own in alike.values()]


def _encoding_of(feature: FeatureSpec) -> str:
    if feature.has_vocabulary or feature.READS_LABELS:
        return feature.name
    return feature.model_dump_json(exclude={"name", "stored", "columns", "scalings"})  # The network does the scaling.
