"""Finds each batch's distinct table rows on the host, ahead of the step that needs them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparkwide.dataset.stream.batches import Chunk
from sparkwide.encodings.encoder import Encoder
from sparkwide.models.layout import Space
from sparkwide.models.table import shard_height


class Lookups(NamedTuple):
    """For one space and one chunk."""

    wanted: list[np.ndarray]
    """For each step, [count, owners]: the distinct rows, as places in their owners' shards."""
    positions: np.ndarray
    """[steps, slots, rows]: where each of the batch's ids is in that step's `wanted`, flattened."""
    filler: int

    @property
    def most(self) -> int:
        return max(map(len, self.wanted))

    def padded(self, capacity: int) -> np.ndarray:
        """[owners, steps, capacity]. XLA needs fixed shapes, so the rest points at a row that nothing uses."""
        result = np.full((self.wanted[0].shape[1], len(self.positions), capacity), self.filler, np.int32)
        for step, wanted in enumerate(self.wanted):
            result[:, step, : len(wanted)] = wanted.T
        return result


class Finder:
    """Dedupes through an array with a cell for each table row. It costs a third of a hash table's time."""

    def __init__(self, encoder: Encoder, space: Space, owners: int) -> None:
        self._encoder, self._space, self._owners = encoder, space, owners
        self.filler = shard_height(space.rows, owners) - 1
        self._cells = np.empty(space.rows + 1, np.int32)  # always written before it is read

    def __call__(self, chunk: Chunk) -> Lookups:
        padding = self._space.rows
        # A feature at a time, whose cells then stay in the cache.
        segments = [x.swapaxes(1, 2) for x in self._space.segments(self._encoder, chunk.batches, np, padding)]
        index = np.ascontiguousarray(np.concatenate(segments, axis=1) if len(segments) > 1 else segments[0])
        positions = np.arange(index[0].size, dtype=np.int32)
        wanted = []
        for rows, real in zip(index[: len(chunk.steps)], chunk.real_rows, strict=False):
            rows[:, real:] = padding
            ids = rows.ravel().astype(np.intp)
            self._cells[ids] = positions
            distinct = ids[np.flatnonzero(self._cells.take(ids, mode="wrap") == positions)]
            places, by_owner = self._route(distinct, positions)
            self._cells[distinct] = places
            self._cells.take(ids, out=rows.ravel(), mode="wrap")
            wanted.append(by_owner)
        return Lookups(wanted, index, self.filler)

    def _route(self, distinct: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        owners = self._owners
        if owners == 1:
            return positions[: len(distinct)], distinct[:, None]
        local, owner = np.divmod(distinct, owners)
        counts = np.bincount(owner, minlength=owners)
        turn = np.empty(len(distinct), np.int32)
        order = np.argsort(owner.astype(np.uint16), kind="stable")
        turn[order] = positions[: len(distinct)] - np.repeat(np.cumsum(counts) - counts, counts)
        by_owner = np.full((counts.max(), owners), self.filler, np.int32)
        by_owner[turn, owner] = local
        return turn * owners + owner, by_owner


def grown(capacities: Sequence[int], counts: Sequence[float]) -> list[int]:
    """Each new capacity compiles the step again, so one that has to grow gets room to spare."""
    roomy = [int(count * 1.02 + 4 * count**0.5) // 64 * 64 + 64 for count in counts]
    return [
        old if count <= old else max(new, old * 9 // 8)
        for old, count, new in zip(capacities, counts, roomy, strict=True)
    ]
