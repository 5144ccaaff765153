"""Decides which row stands at each position of each global batch, from the seed and the epoch alone.

An epoch lays the row groups end to end in a random order, each with its rows shuffled, and cuts that
line into streams. Every stream fills the same positions of each batch. A replica takes a range of positions,
and so reads only the streams that overlap it, whatever the number of replicas.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

_RUNS_A_BATCH, _LONGEST_RUN = 256, 16


@dataclass(frozen=True)
class BatchShard:
    """A replica's positions in the global batch. Every shard has `size` rows, so the last shards may be padded."""

    batch_size: int
    start: int
    size: int
    list_size: int = 1
    """The number of consecutive rows that always stay together, as a ranking list does."""

    @classmethod
    def of(
        cls, batch_size: int, replica: int = 0, replicas: int = 1, multiple: int = 1, list_size: int = 1
    ) -> "BatchShard":
        multiple = math.lcm(multiple, list_size)
        size = -(-batch_size // (replicas * multiple)) * multiple
        return cls(batch_size, replica * size, size, list_size)

    @property
    def stop(self) -> int:
        return min(self.start + self.size, self.batch_size)

    def row_counts(self, total_rows: int, steps: np.ndarray) -> np.ndarray:
        """Returns the number of real rows at each step. Padding follows them. Only an epoch's last batch is short."""
        in_batch = np.minimum(total_rows - steps * self.batch_size, self.stop)
        return np.maximum(in_batch - self.start, 0)

    def places(self, positions: range, steps: int) -> np.ndarray:
        """Returns where a stream's next rows go among the shard's rows of `steps` steps, or -1 for another's rows."""
        own = np.arange(positions.start, positions.stop, dtype=np.int32) - self.start
        firsts = self.size * np.arange(steps, dtype=np.int32)[:, None]
        return np.where((own >= 0) & (own < self.size), firsts + own, -1).ravel()


class Piece(NamedTuple):
    """The rows `start` to `stop` of a shuffled row group, which one stream reads."""

    first_step: int
    positions: range
    group: int
    start: int
    stop: int


def pieces_of(
    group_rows: Sequence[int], shard: BatchShard, streams: int, shuffle: tuple[int, int] | None, steps: range
) -> list[Piece]:
    """Returns the pieces that `shard` reads for `steps` of an epoch, in the order in which it needs them.

    `shuffle` is (seed, epoch), or None for the stored order.
    """
    groups = np.random.default_rng(shuffle).permutation(len(group_rows)) if shuffle else np.arange(len(group_rows))
    bounds = np.concatenate([[0], np.cumsum(np.asarray(group_rows, np.int64)[groups])]).tolist()
    full_steps, remainder = divmod(bounds[-1], shard.batch_size)
    count = min(streams, lists := shard.batch_size // shard.list_size)
    cuts = [stream * lists // count * shard.list_size for stream in range(count + 1)]

    def on_line(position: int) -> int:
        return full_steps * position + min(position, remainder)

    pieces = []
    for first, last in pairwise(cuts):
        if first >= shard.stop or last <= shard.start:
            continue
        origin, width = on_line(first), last - first
        at, end = origin + steps.start * width, min(origin + steps.stop * width, on_line(last))
        while at < end:
            index = int(np.searchsorted(bounds, at, side="right")) - 1
            stop = min(end, bounds[index + 1])
            rows = (at - bounds[index], stop - bounds[index])
            pieces.append(Piece((at - origin) // width, range(first, last), int(groups[index]), *rows))
            at = stop
    return sorted(pieces, key=lambda piece: piece.first_step)


def row_order(rows: int, group: int, shard: BatchShard, shuffle: tuple[int, int] | None) -> np.ndarray:
    """Returns the order in which the rows of a row group are taken.

    Encoding has shuffled the rows already, so for a large batch short runs of rows move together, which is faster.
    """
    order = np.arange(rows, dtype=np.int32)
    if shuffle:
        run = shard.list_size if shard.list_size > 1 else min(max(shard.batch_size // _RUNS_A_BATCH, 1), _LONGEST_RUN)
        runs = order[: rows // run * run].reshape(-1, run)
        runs[:] = runs[np.random.default_rng((*shuffle, group + 1)).permutation(len(runs))]
    return order
