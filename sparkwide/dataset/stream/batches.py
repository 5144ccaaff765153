"""A replica's share of an epoch's batches, several steps at a time."""

from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkwide.dataset.batch import Batch, Block
from sparkwide.dataset.encoded import Encoded
from sparkwide.dataset.stream.groups import RowGroups
from sparkwide.dataset.stream.order import Share, pieces_of, shuffling

_CHUNK_VALUES, _CHUNK_STEPS = 1 << 21, 64

_Waiting = dict[range, deque[tuple[Block, range]]]
"""For each stream, by its places in the batch: the rows that are read and not yet placed."""


class Chunk(NamedTuple):
    """Consecutive batches, stacked: every array starts with [steps, share.size]. Padding has weight 0."""

    steps: range
    batches: Batch
    real_rows: np.ndarray


@dataclass(frozen=True)
class Stream:
    encoded: Encoded
    split: str
    share: Share
    streams: int = 8
    threads: int = 1

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.encoded.rows(self.split) // self.share.batch_size)

    @property
    def chunk_steps(self) -> int:
        """All chunks have this many, so that one compiled step serves them all."""
        fitting = _CHUNK_VALUES // (self.share.size * max(sum(f.width for f in self.encoded.encoder.features), 16))
        return max(1, min(fitting, _CHUNK_STEPS, self.steps_per_epoch))

    def chunks(self, steps: range, shuffle: tuple[int, int] | None = None) -> Iterator[Chunk]:
        """`steps` count from the start of the epoch, and `shuffle` is (seed, epoch)."""

        def block_of(number: int, rows: pa.RecordBatch) -> Block:
            copy = shuffling(len(rows), number, self.share.batch_size, shuffle) if shuffle else np.copyto
            return Block.of(self.encoded.encoder, rows, copy)

        sizes = self._groups.sizes
        pieces = pieces_of(sizes, self.share, self.streams, shuffle, steps)
        shared = self.streams if len(sizes) < 16 * self.streams else 0  # of few row groups, streams cut the same one
        with closing(self._groups.read([piece.group for piece in pieces], block_of, self.threads, shared)) as blocks:
            upcoming = deque(pieces)
            waiting: _Waiting = defaultdict(deque)
            for first in steps[:: self.chunk_steps]:
                taken = range(first, min(first + self.chunk_steps, steps.stop))
                while upcoming and upcoming[0].first_step < taken.stop:
                    piece = upcoming.popleft()
                    waiting[piece.places].append((next(blocks), range(piece.start, piece.stop)))
                yield self._assemble(taken, waiting)

    @cached_property
    def _groups(self) -> RowGroups:
        return RowGroups(self.encoded, self.split)

    @cached_property
    def _widths(self) -> dict[str, int]:
        return {feature.stored: max(feature.width, 1) for feature in self.encoded.encoder.lists}

    def _assemble(self, steps: range, waiting: _Waiting) -> Chunk:
        share, encoder = self.share, self.encoded.encoder
        shape = (self.chunk_steps, share.size)
        batches = Batch(
            ids=np.empty((shape[0], len(encoder.scalars), shape[1]), np.int32).swapaxes(1, 2),  # laid out as a Block's
            numbers=np.empty((shape[0], len(encoder.numbers), shape[1]), np.float32).swapaxes(1, 2),
            bags={f.stored: np.empty((*shape, self._widths[f.stored]), np.int32) for f in encoder.lists},
            values={
                f.stored: np.empty((*shape, self._widths[f.stored]), np.float32)
                for f in encoder.lists
                if f.stored_values
            },
            label=np.empty(shape, np.float32),
            weight=np.empty(shape, np.float32),
        )
        for places, queue in waiting.items():
            wanted, filled = len(steps) * len(places), 0
            while queue and filled < wanted:
                block, rows = queue.popleft()
                if len(rows) > wanted - filled:
                    queue.appendleft((block, rows[wanted - filled :]))
                    rows = rows[: wanted - filled]
                self._place(batches, block, rows, places, filled)
                filled += len(rows)
        real_rows = np.zeros(self.chunk_steps, np.int32)
        real_rows[: len(steps)] = share.real_rows(self.encoded.rows(self.split), np.array(steps))
        for step in np.flatnonzero(real_rows < share.size).tolist():
            batches.map(partial(_clear, np.s_[step, real_rows[step] :]))
        return Chunk(steps, batches, real_rows)

    def _place(self, batches: Batch, block: Block, rows: range, places: range, filled: int) -> None:
        """Copies a stream's next rows to their places, as at most three rectangles of steps by places."""
        share, width = self.share, len(places)
        while len(rows):
            step, offset = divmod(filled, width)
            count = min(len(rows), width - offset)
            height = len(rows) // width if count == width else 1
            left = places.start + offset
            start, stop = max(left, share.start), min(left + count, share.stop)
            if start < stop:
                area = np.s_[step : step + height, start - share.start : stop - share.start]
                copy = partial(_copy, (height, count), slice(start - left, stop - left), area)
                batches.map(copy, block.take(rows[: height * count], self._widths))
            rows, filled = rows[height * count :], filled + height * count


def _clear(area: tuple[int, slice], target: np.ndarray) -> None:
    target[area] = 0


def _copy(
    rectangle: tuple[int, int], ours: slice, area: tuple[slice, slice], target: np.ndarray, source: np.ndarray
) -> None:
    target[area] = source.reshape(rectangle + source.shape[1:])[:, ours]
