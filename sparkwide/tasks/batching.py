"""Defines `Batching`, by which a task says which rows must stay together on their way from the shuffle to a batch."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from sparkwide.values.column import Columns

PLACE_IN_GROUP = "place_in_group"
"""The column that `Batching.packed` adds where rows come in groups. It is -1 for a row that is only padding."""


@dataclass(frozen=True)
class Batching:
    """Lets every row go its own way, which suits a task whose loss is a sum over rows.

    A task whose loss couples rows names a subclass in `Target.BATCHING`, as ranking does. Encoding calls the methods
    in the order in which they stand here, and training calls the last.
    """

    COLUMNS: ClassVar[tuple[str, ...]] = ()
    """The int64 columns that it stores beside the labels. Encoding then takes a second pass, to fit `size`."""

    size: int = 1
    """Batches are cut and shuffled in lists of this many rows."""

    def tokens(self, columns: Columns, group: str | None, seed: int) -> dict[str, pa.Array]:
        """Returns the values of `COLUMNS` for some raw rows. `group` is the job's `label.group`."""
        return {}

    def shuffle_keys(self, hashes: np.ndarray, tokens: Mapping[str, pa.Array]) -> np.ndarray:
        """Returns a uint64 for each row from the row's own hash. Its upper half decides the row's shard."""
        return hashes

    def orders(
        self, rows: pa.RecordBatch, by_key: np.ndarray, copies: np.ndarray, random: np.random.Generator, most_rows: int
    ) -> Iterator[np.ndarray]:
        """Yields the indices of a shard's rows in their stored order, about `most_rows` at a time.

        `by_key` sorts the rows by their shuffle keys, and `copies` says how often each row is to be stored.
        """
        ends = np.cumsum(copies[by_key], dtype=np.int64)
        rounds = -(-int(ends[-1]) // most_rows)
        for first in range(rounds):
            yield random.permutation(by_key[ends.searchsorted(np.arange(first, ends[-1], rounds), "right")])

    def largest_group(self, rows: pa.RecordBatch) -> int:
        """Returns the most rows that must stay together among these ordered ones, or 0 if there are no groups."""
        return 0

    def size_for(self, largest_group: int, group: str | None) -> int:
        """Returns the `size` that has room for the largest group, or refuses a group that is too large."""
        return 1

    def in_whole_groups(self, batches: Iterable[pa.RecordBatch]) -> Iterable[pa.RecordBatch]:
        """Returns a file's rows in batches that divide no group."""
        return batches

    def row_groups(self, rows: pa.RecordBatch, wanted_ends: np.ndarray) -> tuple[np.ndarray, list[int]]:
        """Returns where Parquet's row groups should end, and how many rows `packed` gives for each if it pads them."""
        return wanted_ends, []

    def packed(self, rows: pa.RecordBatch, weight_columns: Iterable[str]) -> pa.RecordBatch:
        """Returns a row group's rows in lists of `size`. Any padding has weight zero."""
        return rows
