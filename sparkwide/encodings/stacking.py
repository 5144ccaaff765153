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
_TEXT = pa.string()


class Stack(NamedTuple):
    """A group of features that all turn a given text into the same token."""

    features: list[FeatureSpec]
    formats: list[tuple[str, ...]]
    """Each feature's `Spelling.formats`, which must agree too where the values are not text."""
    encode_alike: bool
    """Whether the features also turn a given token into the same stored value."""

    def encode(self, columns: Columns, vocabularies: Vocabularies) -> Iterator[tuple[str, pa.Array]]:
        """Yields each stored column with its name.

        Columns that were concatenated with a bad value are left out. The caller then encodes them one by one, so that
        the error names the right column.
        """
        rows, arrays = len(columns), [columns.arrays[columns.spelled(f.columns[0])] for f in self.features]
        usual = next((array.type for array in arrays if array.null_count < rows), pa.null())
        alike: dict[tuple[object, ...], list[tuple[FeatureSpec, pa.Array]]] = defaultdict(list)
        for feature, formats, array in zip(self.features, self.formats, arrays, strict=True):
            array = array if array.null_count < rows else pa.nulls(rows, usual)
            alike[kind := array.type, () if kind == _TEXT else formats].append((feature, array))
        for members in alike.values():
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
    return [
        Stack(own, [spelling_of(f.columns[0]).formats for f in own], len(set(map(_encoding_of, own))) == 1)
        for own in alike.values()
    ]


def _encoding_of(feature: FeatureSpec) -> str:
    if feature.has_vocabulary or feature.READS_LABELS:
        return feature.name
    return feature.model_dump_json(exclude={"name", "stored", "columns", "scalings"})  # The network does the scaling.
