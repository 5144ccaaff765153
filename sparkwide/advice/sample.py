"""Holds the sample of rows from which `init` writes a job, and the statistics of each of its columns."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.config.source import Format
from sparkwide.values.numbers import NUMBER, without_missing_marks
from sparkwide.values.text import literal_texts

LONGEST_BAG = 200
"""A sample's arrays are cut to this many items, and so are the bags that `init` proposes."""
VECTOR_MARK = "_sparkwide_vector"
"""The name of the only field of the struct that stands for an MLlib vector in a sample."""
NEARLY_ALL = 0.99

_WRITTEN_AS_A_CODE = r"^(0[0-9]+|-?[0-9]{17,})$"  # A float would lose leading zeros or the last digits.


@dataclass(frozen=True)
class Sample:
    table: pa.Table
    """The sampled rows, which are valid rows drawn from across the data."""
    rows: int
    """The number of valid rows in the whole data."""
    bad_rows: int = 0
    format: Format | None = None
    dialect: dict[str, Any] = field(default_factory=dict)
    index_columns: tuple[str, ...] = ()
    """The columns that hold the index of a table that pandas or R saved."""
    first_bad_row: str | None = None
    """A text that says where the first bad row is and what is wrong with it."""

    def column(self, name: str) -> "Column":
        return Column(name, self.table[name].combine_chunks(), self.rows)

    def with_column(self, name: str, values: pa.Array) -> "Sample":
        return replace(self, table=self.table.set_column(self.table.column_names.index(name), name, values))


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    values: pa.Array
    rows: int
    """The number of rows in the whole data."""

    @property
    def is_nested(self) -> bool:
        return pa.types.is_nested(self.values.type)

    @cached_property
    def texts(self) -> pa.Array:
        """The values as text, with null where a value is missing."""
        is_float = pa.types.is_floating(self.values.type)  # A float's canonical text is slow, and not needed here.
        return without_missing_marks(self.values.cast(pa.string()) if is_float else literal_texts(self.values))

    @cached_property
    def counts(self) -> dict[str, int]:
        """The number of sampled rows with each value, with the most frequent value first."""
        found = self.texts.drop_null().value_counts()
        pairs = zip(found.field("values").to_pylist(), found.field("counts").to_pylist(), strict=True)
        return dict(sorted(pairs, key=lambda pair: -pair[1]))

    @property
    def present(self) -> int:
        return len(self.texts) - self.texts.null_count

    @property
    def is_complete(self) -> bool:
        return not self.texts.null_count

    @property
    def is_constant(self) -> bool:
        return len(self.counts) + (not self.is_complete) < 2

    @cached_property
    def recurrence(self) -> float:
        """The estimated number of other rows in the whole data that share a row's value, on average."""
        pairs = sum(count * (count - 1) for count in self.counts.values())
        return pairs / max(self.present, 1) * (self.rows - 1) / max(len(self.values) - 1, 1)

    @cached_property
    def strays(self) -> dict[str, int]:
        """The values that are not numbers, with their counts."""
        texts = pa.array(self.counts, pa.string())
        wrong = texts.filter(pc.invert(pc.match_substring_regex(texts, NUMBER)))
        return {value: self.counts[value] for value in wrong.to_pylist()}

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """The values as numbers, with NaN where a row has none, or None if the column is not numeric.

        A numeric column may still have a few typos, or one word that marks missing values.
        """
        has_marker = len(self.strays) == 1 and len(self.counts) > 20
        if not self.present or (sum(self.strays.values()) > (1 - NEARLY_ALL) * self.present and not has_marker):
            return None
        valid = pc.if_else(pc.match_substring_regex(self.texts, NUMBER), self.texts, None)
        numbers = pc.utf8_ltrim(valid, "+").cast(pa.float64()).to_numpy(zero_copy_only=False)
        return np.where(np.isfinite(numbers), numbers, np.nan) if np.isfinite(numbers).any() else None

    @cached_property
    def is_whole(self) -> bool:
        return self.numbers is not None and not np.nansum(self.numbers % 1)

    @cached_property
    def is_written_as_code(self) -> bool:
        return self.is_whole and bool(pc.any(pc.match_substring_regex(self.texts, _WRITTEN_AS_A_CODE)).as_py())

    def examples(self, count: int = 2) -> str:
        return ", ".join(map(shown, list(self.counts)[:count]))


def shown(value: object) -> str:
    """Returns a short `repr` of the value, with no character that could end a comment or control a terminal."""
    written = repr(value)
    return written if len(written) <= 40 else written[:37] + "..."
