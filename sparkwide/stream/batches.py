"""A replica's share of an epoch's batches, several steps at a time."""

from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparkwide.artifacts.location import Location
from sparkwide.features.batch import LABEL, WEIGHT, Batch, Block
from sparkwide.store.encoded import Encoded, damaged
from sparkwide.stream.bridge import read_ahead
from sparkwide.stream.order import Share, pieces_of, row_order

_CHUNK_VALUES, _CHUNK_STEPS = 1 << 21, 64
_KEPT_FOOTERS = 256


class Chunk(NamedTuple):
    """Consecutive batches, stacked: every array starts with [steps, share.size]. Padding has weight 0."""

    steps: range
    batches: Batch
    real_rows: np.ndarray


class RowGroup(NamedTuple):
    file: Location
    number: int
    rows: int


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
        fitting = _CHUNK_VALUES // (self.share.size * max(self.encoded.encoder.slots, 16))
        return max(1, min(fitting, _CHUNK_STEPS, self.steps_per_epoch))

    def chunks(self, steps: range, shuffle: tuple[int, int] | None = None) -> Iterator[Chunk]:
        """`steps` count from the start of the epoch, and `shuffle` is (seed, epoch)."""
        pieces = pieces_of([group.rows for group in self.groups], self.share, self.streams, shuffle, steps)
        with closing(self.blocks([piece.group for piece in pieces])) as blocks:
            upcoming = deque(pieces)
            waiting: dict[range, deque[tuple[Block, np.ndarray]]] = defaultdict(deque)
            for first in steps[:: self.chunk_steps]:
                taken = range(first, min(first + self.chunk_steps, steps.stop))
                while upcoming and upcoming[0].first_step < taken.stop:
                    piece, block = upcoming.popleft(), next(blocks)
                    order = row_order(piece.group, len(block), shuffle)
                    waiting[piece.places].append((block, order[piece.start : piece.stop]))
                yield self._assemble(taken, waiting)

    def blocks(self, numbers: Sequence[int]) -> Generator[Block, None, None]:
        """These row groups, in this order."""
        # Where there are few row groups, several streams are cut from the same one.
        shared = lru_cache(maxsize=self.streams if len(self.groups) < 16 * self.streams else 0)
        return read_ahead(numbers, shared(partial(self._load, lru_cache(_KEPT_FOOTERS)(_footer))), self.threads)

    @cached_property
    def groups(self) -> list[RowGroup]:
        parts = zip(self.encoded.files(self.split), self.encoded.manifest.parts[self.split], strict=True)
        return [RowGroup(file, index, rows) for file, part in parts for index, rows in enumerate(part.row_groups)]

    @cached_property
    def _widths(self) -> dict[str, int]:
        return {feature.stored: feature.width for feature in self.encoded.encoder.lists}

    def _load(self, footer_of: Callable[[Location], pq.FileMetaData], number: int) -> Block:
        group, encoder = self.groups[number], self.encoded.encoder
        try:
            with group.file.open() as source:
                footer, remote = footer_of(group.file), not group.file.is_local
                file = pq.ParquetFile(source, metadata=footer, page_checksum_verification=True, pre_buffer=remote)
                table = file.read_row_group(group.number, [*encoder.stored_columns, LABEL, WEIGHT], use_threads=False)
        except (OSError, pa.ArrowException, IndexError) as error:
            raise damaged(group.file, f"cannot be read ({error})") from None
        if table.num_rows != group.rows:
            raise damaged(group.file, "has changed")
        return Block.of(encoder, table.combine_chunks().to_batches()[0])

    def _assemble(self, steps: range, waiting: dict[range, deque[tuple[Block, np.ndarray]]]) -> Chunk:
        share, encoder = self.share, self.encoded.encoder
        shape = (self.chunk_steps, share.size)
        batches = Batch(
            ids=np.zeros((shape[0], len(encoder.scalars), shape[1]), np.int32).swapaxes(1, 2),  # laid out as a Block's
            numbers=np.zeros((shape[0], len(encoder.numbers), shape[1]), np.float32).swapaxes(1, 2),
            bags={f.stored: np.zeros((*shape, f.width), np.int32) for f in encoder.lists},
            values={f.stored: np.zeros((*shape, f.width), np.float32) for f in encoder.lists if f.stored_values},
            label=np.zeros(shape, np.float32),
            weight=np.zeros(shape, np.float32),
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
        return Chunk(steps, batches, real_rows)

    def _place(self, batches: Batch, block: Block, rows: np.ndarray, places: range, filled: int) -> None:
        """Copies a stream's next rows to their places, as at most three rectangles of steps by places."""
        share, width = self.share, len(places)
        while len(rows):
            step, offset = divmod(filled, width)
            count = min(len(rows), width - offset)
            height = len(rows) // width if count == width else 1
            left = places.start + offset
            start, stop = max(left, share.start), min(left + count, share.stop)
            if start < stop:
                ours = rows[: height * count].reshape(height, count)[:, start - left : stop - left]
                area = np.s_[step : step + height, start - share.start : stop - share.start]
                batches.map(partial(_copy_into, area), block.take(ours.ravel(), self._widths))
            rows, filled = rows[height * count :], filled + height * count


def _footer(file: Location) -> pq.FileMetaData:
    with file.open() as source:
        return pq.read_metadata(source)


def _copy_into(area: tuple[slice, slice], target: np.ndarray, source: np.ndarray) -> None:
    target[area] = source.reshape(target[area].shape)
