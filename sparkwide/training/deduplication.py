"""Finds each batch's unique ids on the host, ahead of the step, so that a table row is read and updated once."""

from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np

from sparkwide.core.ids import UniqueIds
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
    def __init__(self, encoder: Encoder, space: Space, owners: int) -> None:
        self._encoder, self._space, self._owners = encoder, space, owners
        self.filler = shard_height(space.rows, owners) - 1
        """The index of a table row that no id uses, which serves as padding."""
        self._unique = UniqueIds(space.rows + 1)

    def __call__(self, batches: Batch, row_counts: np.ndarray, packed: Mapping[str, np.ndarray]) -> Lookups:
        """Returns each step's unique ids. For each packed bag, `packed` says where each step's items end."""
        padding, names = self._space.rows, [bag.stored for bag in self._space.members(self._encoder.lists)]
        singles, *bags = self._space.indices(self._encoder, batches, np, padding)
        items = {name: np.split(x, packed[name])[:-1] for name, x in zip(names, bags, strict=True) if name in packed}
        # The ids are ordered by feature, so that one feature's cells stay in the CPU cache.
        grids = [x.swapaxes(1, 2) for x in (singles, *bags) if x.ndim == 3]
        index = np.ascontiguousarray(np.concatenate(grids, axis=1) if len(grids) > 1 else grids[0])
        for step, count in enumerate(row_counts):
            index[step, :, count:] = padding
        steps = [[index[step].ravel(), *(own[step] for own in items.values())] for step in range(len(row_counts))]
        parts, lengths = list(chain(*steps)), np.array([sum(map(len, own)) for own in steps])
        ids = np.concatenate(parts) if items else index[: len(steps)].ravel()
        unique = self._unique(ids, lengths)  # This overwrites the ids with their inverse.
        unique = list(map(self._route, unique, np.split(ids, lengths.cumsum())))
        if items:
            for part, inverse in zip(parts, np.split(ids, np.cumsum(list(map(len, parts)))), strict=False):
                part[:] = inverse
        return Lookups(unique, index, items)

    def _route(self, distinct: np.ndarray, inverse: np.ndarray) -> np.ndarray:
        """Returns the rows by the shard that owns them, as [count, owners], and makes `inverse` point into that."""
        owners = self._owners
        if owners == 1:
            return distinct[:, None]
        local, owner = np.divmod(distinct, owners)
        counts, turn = np.bincount(owner, minlength=owners), np.empty(len(distinct), np.int32)
        firsts = np.repeat(np.cumsum(counts) - counts, counts)
        turn[np.argsort(owner.astype(np.uint16), kind="stable")] = np.arange(len(distinct)) - firsts
        by_owner = np.full((counts.max(), owners), self.filler, np.int32)
        by_owner[turn, owner] = local
        inverse[:] = (turn * owners + owner).take(inverse)
        return by_owner
