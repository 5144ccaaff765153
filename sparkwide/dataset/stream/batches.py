"""Assembles a replica's shard of an epoch's batches, several steps at a time."""

from collections import defaultdict, deque
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from sparkwide.dataset.batch import Ragged
from sparkwide.dataset.encoded import Encoded
from sparkwide.dataset.stream.chunks import Chunk, ChunkBuilder, StoredRows
from sparkwide.dataset.stream.groups import RowGroups
from sparkwide.dataset.stream.order import BatchShard, pieces_of, row_order

_CHUNK_VALUES, _CHUNK_STEPS = 1 << 21, 64
# A packed item costs as much as two padded ones, and a bag of up to eight items is never packed.
_PACKING_COST, _ALWAYS_PADDED = 2, 8

_Waiting = dict[range, deque[tuple[StoredRows, np.ndarray]]]
"""The rows that are read but not yet in a batch, for each stream, keyed by the stream's positions in the batch."""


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
        (sample,) = self._groups.read([0], lambda _, rows: rows, 1)
        costs = [(f, _PACKING_COST * Ragged.of(sample[f.stored]).lengths.mean()) for f in long]
        return {f.stored: cost for f, cost in costs if cost < f.width}

    @cached_property
    def chunk_steps(self) -> int:
        """The number of steps in a chunk. It is the same for all chunks, so that one compiled step serves them all."""
        slots = sum(self.uneven_bags.get(f.stored, f.width) for f in self.encoded.encoder.features)
        fitting = int(_CHUNK_VALUES / (self.shard.size * max(slots, 16)))
        return max(1, min(fitting, _CHUNK_STEPS, self.steps_per_epoch))

    def chunks(self, steps: range, shuffle: tuple[int, int] | None = None) -> Generator[Chunk, None, None]:
        """Yields the chunks for `steps`, which count from the start of the epoch. `shuffle` is (seed, epoch)."""

        def in_order(number: int, rows: pa.RecordBatch) -> tuple[StoredRows, np.ndarray]:
            rows = encoder.batching.packed(rows, [target.stored_weight for target in encoder.targets])
            return StoredRows(encoder, rows), row_order(len(rows), number, self.shard, shuffle)

        sizes, encoder = self._places, self.encoded.encoder
        pieces = pieces_of(sizes, self.shard, self.streams, shuffle, steps)
        # With few row groups, several streams read parts of the same one, so the recent ones are cached.
        shared = self.streams if len(sizes) < 16 * self.streams else 0
        with closing(self._groups.read([piece.group for piece in pieces], in_order, self.threads, shared)) as groups:
            upcoming = deque(pieces)
            waiting: _Waiting = defaultdict(deque)
            for first in steps[:: self.chunk_steps]:
                taken = range(first, min(first + self.chunk_steps, steps.stop))
                while upcoming and upcoming[0].first_step < taken.stop:
                    piece, (source, order) = upcoming.popleft(), next(groups)
                    waiting[piece.positions].append((source, order[piece.start : piece.stop]))
                yield self._assemble(taken, waiting)

    @cached_property
    def _places(self) -> list[int]:
        return self.encoded.places(self.split)

    @cached_property
    def _groups(self) -> RowGroups:
        return RowGroups(self.encoded, self.split)

    def _assemble(self, steps: range, waiting: _Waiting) -> Chunk:
        builder = ChunkBuilder(self.encoded.encoder, self.chunk_steps, self.shard.size)
        for positions, queue in waiting.items():
            free = self.shard.places(positions, len(steps))
            while queue and len(free):
                source, rows = queue.popleft()
                if len(rows) > len(free):
                    queue.appendleft((source, rows[len(free) :]))
                rows, places, free = rows[: len(free)], free[: len(rows)], free[len(rows) :]
                builder.add(source, rows[places >= 0], places[places >= 0])
        row_counts = np.zeros(self.chunk_steps, np.int32)
        row_counts[: len(steps)] = self.shard.row_counts(sum(self._places), np.array(steps))
        return builder.chunk(steps, row_counts)
