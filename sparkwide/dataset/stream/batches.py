"""Assembles a replica's shard of an epoch's batches, several steps at a time."""

from collections import defaultdict, deque
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkwide.dataset.batch import Batch, Block, Copy, Ragged
from sparkwide.dataset.encoded import Encoded
from sparkwide.dataset.stream.groups import RowGroups
from sparkwide.dataset.stream.order import BatchShard, pieces_of, shuffling

_CHUNK_VALUES, _CHUNK_STEPS = 1 << 21, 64
# A packed item costs as much as two padded ones, and a bag of up to eight items is never packed.
_PACKING_COST, _ALWAYS_PADDED = 2, 8

_Waiting = dict[range, deque[tuple[Block, range]]]
"""The rows that are read but not yet in a batch, for each stream, keyed by the stream's positions in the batch."""


class Chunk(NamedTuple):
    """Stacks consecutive batches, so that every array's shape starts with [steps, shard.size].

    Padding rows have weight 0. Bags are `Ragged`, with the steps' rows end to end.
    """

    steps: range
    batches: Batch
    row_counts: np.ndarray


@dataclass(frozen=True)
class Stream:
    """Reads one replica's shard of a split as chunks of batches."""

    encoded: Encoded
    split: str
    shard: BatchShard
    streams: int = 8
    threads: int = 1

    @property
    def steps_per_epoch(self) -> int:
        return -(-sum(self._places) // self.shard.batch_size)

    @cached_property
    def uneven_bags(self) -> dict[str, float]:
        """The bags that are cheaper to pack than to pad, each with its cost per row as estimated from one row group."""
        encoder = self.encoded.encoder
        if not (long := [f for f in encoder.lists if f.width > _ALWAYS_PADDED]):
            return {}
        (sample,) = self._groups.read([0], lambda _, rows: Block.of(encoder, rows), 1)
        costs = [(f, _PACKING_COST * sample.rows.bags[f.stored].lengths.mean()) for f in long]
        return {f.stored: cost for f, cost in costs if cost < f.width}

    @cached_property
    def chunk_steps(self) -> int:
        """The number of steps in a chunk. It is the same for all chunks, so that one compiled step serves them all."""
        slots = sum(self.uneven_bags.get(f.stored, f.width) for f in self.encoded.encoder.features)
        fitting = int(_CHUNK_VALUES / (self.shard.size * max(slots, 16)))
        return max(1, min(fitting, _CHUNK_STEPS, self.steps_per_epoch))

    def chunks(self, steps: range, shuffle: tuple[int, int] | None = None) -> Generator[Chunk, None, None]:
        """Yields the chunks for `steps`, which count from the start of the epoch. `shuffle` is (seed, epoch)."""

        def block_of(number: int, rows: pa.RecordBatch) -> Block:
            rows = encoder.batching.packed(rows, [target.stored_weight for target in encoder.targets])
            copy = shuffle and shuffling(len(rows), number, self.shard.batch_size, shuffle, encoder.list_size)
            return Block.of(encoder, rows, copy or np.copyto)

        sizes, encoder = self._places, self.encoded.encoder
        pieces = pieces_of(sizes, self.shard, self.streams, shuffle, steps)
        # With few row groups, several streams read parts of the same one, so the recent ones are cached.
        shared = self.streams if len(sizes) < 16 * self.streams else 0
        with closing(self._groups.read([piece.group for piece in pieces], block_of, self.threads, shared)) as blocks:
            upcoming = deque(pieces)
            waiting: _Waiting = defaultdict(deque)
            for first in steps[:: self.chunk_steps]:
                taken = range(first, min(first + self.chunk_steps, steps.stop))
                while upcoming and upcoming[0].first_step < taken.stop:
                    piece = upcoming.popleft()
                    waiting[piece.positions].append((next(blocks), range(piece.start, piece.stop)))
                yield self._assemble(taken, waiting)

    @cached_property
    def _places(self) -> list[int]:
        return self.encoded.places(self.split)

    @cached_property
    def _groups(self) -> RowGroups:
        return RowGroups(self.encoded, self.split)

    def _assemble(self, steps: range, waiting: _Waiting) -> Chunk:
        shard, encoder = self.shard, self.encoded.encoder
        shape = (self.chunk_steps, shard.size)
        batches = Batch(
            # Ids and numbers lie in memory one feature at a time, as they do in a Block.
            ids=np.empty((shape[0], len(encoder.scalars), shape[1]), np.int32).swapaxes(1, 2),
            numbers=np.empty((shape[0], len(encoder.numbers), shape[1]), np.float32).swapaxes(1, 2),
            bags={},
            values={},
            vectors={f.stored: np.empty((*shape, f.width), np.float32) for f in encoder.vectors},
            labels={name: np.empty(shape, np.float32) for name in encoder.label_columns},
            weights={target.stored: np.empty(shape, np.float32) for target in encoder.targets},
            group=np.empty(shape, np.int32) if encoder.list_size > 1 else None,
        )
        taken: list[Batch] = []
        origins = np.empty(shape, np.intp)  # Each position records the index of its row among the taken rows.
        for positions, queue in waiting.items():
            wanted, filled = len(steps) * len(positions), 0
            while queue and filled < wanted:
                block, rows = queue.popleft()
                if len(rows) > wanted - filled:
                    queue.appendleft((block, rows[wanted - filled :]))
                    rows = rows[: wanted - filled]
                origin = sum(len(batch.ids) for batch in taken)
                taken.append(block.part(rows).rows)
                for copy in self._rectangles(len(rows), positions, filled):
                    batches.map(copy, taken[-1])
                    copy(origins, np.arange(origin, origin + len(rows)))
                filled += len(rows)
        row_counts = np.zeros(self.chunk_steps, np.int32)
        row_counts[: len(steps)] = shard.row_counts(sum(self._places), np.array(steps))
        for step in np.flatnonzero(row_counts < shard.size).tolist():
            batches.map(partial(_clear, np.s_[step, row_counts[step] :]))
            origins[step, row_counts[step] :] = -1
        for feature in encoder.lists:
            name = feature.stored
            batches.bags[name] = Ragged.gather([x.bags[name] for x in taken], origins.ravel(), np.int32)
            if feature.stored_values:
                batches.values[name] = Ragged.gather([x.values[name] for x in taken], origins.ravel(), np.float32)
        return Chunk(steps, batches, row_counts)

    def _rectangles(self, total: int, positions: range, filled: int) -> Iterator[Copy]:
        """Yields a copy function for each rectangle of steps by positions that a stream's next rows fill.

        There are at most three: the rest of one step, some whole steps, and the start of another step.
        """
        shard, width, rows = self.shard, len(positions), range(total)
        while len(rows):
            step, offset = divmod(filled, width)
            count = min(len(rows), width - offset)
            height = len(rows) // width if count == width else 1
            left = positions.start + offset
            start, stop = max(left, shard.start), min(left + count, shard.stop)
            if start < stop:
                area = np.s_[step : step + height, start - shard.start : stop - shard.start]
                yield partial(_copy, rows[: height * count], count, slice(start - left, stop - left), area)
            rows, filled = rows[height * count :], filled + height * count


def _clear(area: tuple[int, slice], target: np.ndarray) -> None:
    target[area] = 0


def _copy(
    rows: range, width: int, ours: slice, area: tuple[slice, slice], target: np.ndarray, source: np.ndarray
) -> None:
    target[area] = source[rows.start : rows.stop].reshape(len(rows) // width, width, *source.shape[1:])[:, ours]
