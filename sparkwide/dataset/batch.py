"""Defines the batch that training and scoring both use, and builds it from stored columns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import PADDING, FeatureSpec
from sparkwide.tasks.batching import PLACE_IN_GROUP

PASSTHROUGH = "carried"
"""The stored column that carries a held-out row's keys, slices and group."""


class Batch(NamedTuple):
    """Holds a batch as arrays or tensors that agree in their leading axes. Ids are local to their feature."""

    ids: Any
    """The single ids, as int32 [rows, features] in the order of `Encoder.scalars`."""
    numbers: Any
    """The unscaled numbers, as float32 [rows, features] in the order of `Encoder.numbers`. NaN means missing."""
    bags: dict[str, Any]
    """Each bag's ids by stored name, as int32 [rows, width] padded with PADDING."""
    values: dict[str, Any]
    """The items' weights, as float32 [rows, width], for the bags that have them."""
    vectors: dict[str, Any] = {}  # noqa: RUF012 (the defaults are never changed)
    """Each vector by stored name, as float32 [rows, width]."""
    labels: dict[str, Any] = {}  # noqa: RUF012
    """Each of `Encoder.label_columns`, as float32 [rows]. Rows to score have none."""
    weights: dict[str, Any] = {}  # noqa: RUF012
    """The rows' weights for each label, by `Target.stored`."""
    group: Any = None
    """Each row's position in its group, as int32 [rows], if there are groups. A row that only pads a list has -1."""
    row_ids: dict[str, Any] = {}  # noqa: RUF012
    """The row that each item belongs to, for the bags that are packed. A packed bag's ids and values are [items]."""
    sampled: Any = None
    """In retrieval, the features start with rows of sampled items. This is the log of each one's expected count."""
    sampled_items: Any = None
    """The id of the item in every row, sampled or not, by which an event's own item is told among the sampled ones."""

    def dense(self, encoder: Encoder, feature: FeatureSpec) -> Any:
        """Returns the values of a number or vector feature as [rows, width]."""
        if feature.kind == "vector":
            return self.vectors[feature.stored]
        return self.numbers[:, (column := encoder.numbers.index(feature)) : column + 1]

    def map(self, function: Callable[..., Any], *others: "Batch") -> "Batch":
        """Applies `function` to each array, together with its counterparts in `others`."""

        def apply(first: Any, *rest: Any) -> Any:
            if isinstance(first, dict):
                return {key: function(first[key], *(other[key] for other in rest)) for key in first}
            return None if first is None else function(first, *rest)

        return Batch(*map(apply, self, *others))


class Ragged(NamedTuple):
    """Holds lists of different lengths. The list of row i is `items[offsets[i] : offsets[i + 1]]`."""

    offsets: np.ndarray
    items: np.ndarray

    @classmethod
    def of(cls, lists: pa.ListArray) -> "Ragged":
        offsets = lists.offsets.to_numpy()
        return cls(offsets - offsets[0], lists.values[offsets[0] : offsets[-1]].to_numpy(zero_copy_only=False))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def padded(self, rows: range, width: int, filler: int) -> np.ndarray:
        offsets = self.offsets[rows.start : rows.stop + 1]
        result = np.full((len(rows), width), filler, self.items.dtype)
        result[np.arange(width) < np.diff(offsets)[:, None]] = self.items[offsets[0] : offsets[-1]]
        return result

    def lengthened(self, lengths: np.ndarray, filler: int) -> np.ndarray:
        """Returns the items end to end, with each row padded to its entry in `lengths`."""
        return np.insert(self.items, np.repeat(self.offsets[1:], lengths - self.lengths), filler)

    @classmethod
    def gather(cls, parts: Sequence["Ragged"], rows: np.ndarray, kind: type | np.dtype) -> "Ragged":
        """Returns the given rows, numbered through all `parts` end to end. The number -1 gives an empty row."""
        none = cls(np.zeros(2, np.int32), np.empty(0, kind))
        lists = pa.concat_arrays([pa.ListArray.from_arrays(*part) for part in (none, *parts)])
        return cls.of(lists.take(rows + 1))


@dataclass(frozen=True)
class Block:
    """Holds stored rows in NumPy. Bags stay ragged until a batch is taken, so one long bag costs little.

    Ids and numbers lie in memory a feature at a time, as in Parquet, which spares transposing them.
    """

    rows: Batch

    @classmethod
    def of(cls, encoder: Encoder, stored: pa.RecordBatch) -> "Block":
        def matrix(features: Sequence[FeatureSpec], kind: type) -> np.ndarray:
            if not (features and len(stored)):
                return np.empty((len(stored), len(features)), kind)
            own = stored.select([feature.stored for feature in features])
            return own.to_tensor(null_to_nan=kind is np.float32, row_major=False).to_numpy().astype(kind, copy=False)

        def vector(column: str, kind: type = np.float32) -> np.ndarray:
            return stored[column].to_numpy(zero_copy_only=False).astype(kind)

        def ragged(column: str) -> Ragged:
            return Ragged.of(stored[column])

        lists, names = encoder.lists, stored.schema.names
        targets = [target for target in encoder.targets if target.stored in names]
        return cls(
            Batch(
                ids=matrix(encoder.scalars, np.int32),
                numbers=matrix(encoder.numbers, np.float32),
                bags={f.stored: ragged(f.stored) for f in lists},
                values={f.stored: ragged(f.stored_values) for f in lists if f.stored_values},
                vectors={f.stored: ragged(f.stored).items.reshape(-1, f.width) for f in encoder.vectors},
                labels={name: vector(name) for name in encoder.label_columns if name in names},
                weights={target.stored: vector(target.stored_weight) for target in targets},
                group=vector(PLACE_IN_GROUP, np.int32) if PLACE_IN_GROUP in names else None,
            )
        )

    def __len__(self) -> int:
        return len(self.rows.ids)

    def part(self, rows: range) -> "Block":
        def cut(x: Any) -> Any:
            if isinstance(x, Ragged):
                return Ragged(x.offsets[rows.start : rows.stop + 1], x.items)
            return x[rows.start : rows.stop]

        return Block(self.rows.map(cut))

    def take(self, rows: range, widths: Mapping[str, int]) -> Batch:
        """Returns these rows as a batch, with the bags padded to `widths`."""
        return self.part(rows).rows._replace(
            bags={name: bag.padded(rows, widths[name], PADDING) for name, bag in self.rows.bags.items()},
            values={name: bag.padded(rows, widths[name], 0) for name, bag in self.rows.values.items()},
        )

    def widths(self, rows: range, least: Mapping[str, int]) -> dict[str, int]:
        """Returns the width that each bag needs for these rows, which is no less than its entry in `least`."""
        lengths = {name: np.diff(bag.offsets[rows.start : rows.stop + 1]) for name, bag in self.rows.bags.items()}
        return {name: int(x.max(initial=least.get(name, 1))) for name, x in lengths.items()}

    def batches(self, least_widths: Mapping[str, int], slots: int = 1 << 18) -> Iterator[tuple[np.ndarray, Batch]]:
        """Yields all rows in batches of about `slots` values, each with the indices of its rows.

        Rows with long bags are batched separately, so that the other rows need less padding.
        """
        items = sum((bag.lengths for bag in self.rows.bags.values()), np.zeros(len(self)))
        ordinary = max(4 * items.sum() / max(len(self), 1), 16)
        tiers = np.ceil(np.log2(np.maximum(items / ordinary, 1)))
        for tier in np.unique(tiers):
            numbers = np.flatnonzero(tiers == tier)
            block, everything = self._selection(numbers), range(len(numbers))
            widths = [x.shape[1] for x in (self.rows.ids, *self.rows.vectors.values())]
            step = slots // max(sum(widths) + sum(block.widths(everything, least_widths).values()), 32) or 1
            for rows in (everything[start : start + step] for start in everything[::step]):
                yield numbers[rows.start : rows.stop], block.take(rows, block.widths(rows, least_widths))

    def _selection(self, rows: np.ndarray) -> "Block":
        def select(x: Any) -> Any:
            return Ragged.gather([x], rows, x.items.dtype) if isinstance(x, Ragged) else x[rows]

        return self if len(rows) == len(self) else Block(self.rows.map(select))
