"""The one batch type, and how stored columns become it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import PADDING

LABEL, WEIGHT, PASSTHROUGH = "label", "weight", "carried"  # stored beside the features

Copy = Callable[[np.ndarray, np.ndarray], None]
"""Fills its first argument from its second."""


class Batch(NamedTuple):
    """Arrays or tensors that agree in their leading axes. Ids are local to their feature."""

    ids: Any
    """int32 [rows, features], in the order of `Encoder.scalars`."""
    numbers: Any
    """float32 [rows, features], in the order of `Encoder.numbers`; unscaled, and NaN where missing."""
    bags: dict[str, Any]
    """int32 [rows, width] by stored name, filled up with PADDING."""
    values: dict[str, Any]
    """float32 [rows, width], for the bags whose items have weights."""
    label: Any = None
    weight: Any = None

    def map(self, function: Callable[..., Any], *others: "Batch") -> "Batch":
        """Applies `function` to each array, together with its counterparts in `others`."""

        def apply(first: Any, *rest: Any) -> Any:
            if isinstance(first, dict):
                return {key: function(first[key], *(other[key] for other in rest)) for key in first}
            return None if first is None else function(first, *rest)

        return Batch(*map(apply, self, *others))


class Ragged(NamedTuple):
    offsets: np.ndarray
    items: np.ndarray

    @classmethod
    def of(cls, lists: pa.ListArray) -> "Ragged":
        return cls(lists.offsets.to_numpy(), lists.values.to_numpy(zero_copy_only=False))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def padded(self, rows: range, width: int, filler: int) -> np.ndarray:
        offsets = self.offsets[rows.start : rows.stop + 1]
        result = np.full((len(rows), width), filler, self.items.dtype)
        result[np.arange(width) < np.diff(offsets)[:, None]] = self.items[offsets[0] : offsets[-1]]
        return result


@dataclass(frozen=True)
class Block:
    """Stored rows in NumPy. Bags stay ragged until a batch is taken, so one long bag costs little.

    Ids and numbers lie in memory a feature at a time, as in Parquet, which spares transposing them.
    """

    rows: Batch

    @classmethod
    def of(cls, encoder: Encoder, stored: pa.RecordBatch, copy: Copy = np.copyto) -> "Block":
        """Each value is copied once, so a `copy` that reorders the rows costs nothing more."""

        def matrix(columns: Sequence[str], kind: type) -> np.ndarray:
            result: np.ndarray = np.empty((len(columns), len(stored)), kind)
            for target, column in zip(result, columns, strict=True):
                copy(target, stored[column].to_numpy(zero_copy_only=False))
            return result.T

        def optional(column: str) -> np.ndarray | None:
            return matrix([column], np.float32)[:, 0] if column in stored.schema.names else None

        def ragged(column: str) -> Ragged:
            copy(order := np.empty(len(stored), np.intp), np.arange(len(stored)))
            return Ragged.of(stored[column].take(order))

        lists = encoder.lists
        return cls(
            Batch(
                ids=matrix([feature.stored for feature in encoder.scalars], np.int32),
                numbers=matrix([feature.stored for feature in encoder.numbers], np.float32),
                bags={f.stored: ragged(f.stored) for f in lists},
                values={f.stored: ragged(f.stored_values) for f in lists if f.stored_values},
                label=optional(LABEL),
                weight=optional(WEIGHT),
            )
        )

    def __len__(self) -> int:
        return len(self.rows.ids)

    def take(self, rows: range, widths: Mapping[str, int]) -> Batch:
        stored, part = self.rows, slice(rows.start, rows.stop)
        return Batch(
            ids=stored.ids[part],
            numbers=stored.numbers[part],
            bags={name: bag.padded(rows, widths[name], PADDING) for name, bag in stored.bags.items()},
            values={name: bag.padded(rows, widths[name], 0) for name, bag in stored.values.items()},
            label=None if stored.label is None else stored.label[part],
            weight=np.ones(len(rows), np.float32) if stored.weight is None else stored.weight[part],
        )

    def widths(self, rows: range, least: Mapping[str, int]) -> dict[str, int]:
        """As wide as these rows' bags need to be."""
        lengths = {name: np.diff(bag.offsets[rows.start : rows.stop + 1]) for name, bag in self.rows.bags.items()}
        return {name: int(x.max(initial=least.get(name, 1))) for name, x in lengths.items()}

    def in_order(self, least_widths: Mapping[str, int], slots: int = 1 << 18) -> Iterator[Batch]:
        """All rows, in batches of about `slots` values."""
        everything = range(len(self))
        step = max(1, slots // max(self.rows.ids.shape[1] + sum(self.widths(everything, least_widths).values()), 32))
        for start in everything[::step]:
            rows = everything[start : start + step]
            yield self.take(rows, self.widths(rows, least_widths))
