"""Finds each batch's unique ids on the host, ahead of the step, so that a table row is read and updated once."""

import threading
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sparkwide.dataset.batch import Batch
from sparkwide.encodings.encoder import Encoder
from sparkwide.models.layout import Space
from sparkwide.models.table import shard_height


class Lookups(NamedTuple):
    """The unique ids of one space in one chunk.

    An inverse gives the position of each id in its step's `unique`, after that is flattened.
    """

    unique: list[np.ndarray]
    """Each step's unique table rows as [count, owners], given as indices into the shards that own them."""
    inverse: np.ndarray
    """The inverse for the single-valued features and the padded bags, as [steps, ids in a row, rows]."""
    packed_inverse: dict[str, list[np.ndarray]]
    """The inverse for each packed bag, as one array of [items] for each step."""


class Deduplicator:
    """Finds unique ids with an array that has a cell for each table row, in a third of a hash table's time."""

    def __init__(self, encoder: Encoder, space: Space, owners: int) -> None:
        self._encoder, self._space, self._owners = encoder, space, owners
        self.filler = shard_height(space.rows, owners) - 1
        """The index of a table row that no id uses, which serves as padding."""
        self._of_thread = threading.local()

    def __call__(self, batches: Batch, row_counts: np.ndarray, packed: Mapping[str, np.ndarray]) -> Lookups:
        """Returns each step's unique ids. For each packed bag, `packed` says where each step's items end."""
        padding, names = self._space.rows, [bag.stored for bag in self._space.members(self._encoder.lists)]
        singles, *bags = self._space.indices(self._encoder, batches, np, padding)
        items = {name: np.split(x, packed[name])[:-1] for name, x in zip(names, bags, strict=True) if name in packed}
        # The ids are ordered by feature, so that one feature's cells stay in the CPU cache.
        grids = [x.swapaxes(1, 2) for x in (singles, *bags) if x.ndim == 3]
        index = np.ascontiguousarray(np.concatenate(grids, axis=1) if len(grids) > 1 else grids[0])
        order = np.arange(index[0].size + sum(max(map(len, steps)) for steps in items.values()), dtype=np.int32)
        cells, unique = self._cells, []
        for step, count in enumerate(row_counts):
            index[step, :, count:] = padding
            parts = [index[step].ravel(), *(steps[step] for steps in items.values())]
            ids = np.concatenate(parts, dtype=np.intp)
            cells[ids] = order[: len(ids)]
            distinct = ids[np.flatnonzero(cells.take(ids, mode="wrap") == order[: len(ids)])]
            cells[distinct], by_owner = self._route(distinct, order[: len(distinct)])
            for part in parts:  # Each part is overwritten with its inverse.
                cells.take(ids[: len(part)], out=part, mode="wrap")
                ids = ids[len(part) :]
            unique.append(by_owner)
        return Lookups(unique, index, items)

    @property
    def _cells(self) -> np.ndarray:
        """The calling thread's scratch array. It needs no clearing, as a cell is always written before it is read."""
        if not hasattr(self._of_thread, "cells"):
            self._of_thread.cells = np.empty(self._space.rows + 1, np.int32)
        return self._of_thread.cells

    def _route(self, distinct: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sorts rows by the shard that owns them. Returns each row's new position, and the rows as [count, owners]."""
        owners = self._owners
        if owners == 1:
            return order, distinct[:, None]
        local, owner = np.divmod(distinct, owners)
        counts = np.bincount(owner, minlength=owners)
        turn = np.empty(len(distinct), np.int32)
        turn[np.argsort(owner.astype(np.uint16), kind="stable")] = order - np.repeat(np.cumsum(counts) - counts, counts)
        by_owner = np.full((counts.max(), owners), self.filler, np.int32)
        by_owner[turn, owner] = local
        return turn * owners + owner, by_owner
