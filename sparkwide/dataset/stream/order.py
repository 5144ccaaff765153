"""Which row stands at each place of each global batch: a function of the seed and the epoch alone.

An epoch lays the row groups end to end in a random order, each with its rows shuffled, and cuts that
line into streams. Every stream fills the same places of each batch. A replica takes a range of places,
and so reads only the streams that overlap it, whatever the number of replicas.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sparkwide.dataset.batch import Copy

_RUNS_A_BATCH, _LONGEST_RUN = 256, 16


@dataclass(frozen=True)
class Share:
    """A replica's places in the global batch. All shares have `size` rows, the last ones with padding."""

    batch_size: int
    start: int
    size: int

    @classmethod
    def of(cls, batch_size: int, replica: int = 0, replicas: int = 1, multiple: int = 1) -> "Share":
        size = -(-batch_size // (replicas * multiple)) * multiple
        return cls(batch_size, replica * size, size)

    @property
    def stop(self) -> int:
        return min(self.start + self.size, self.batch_size)

    def real_rows(self, total_rows: int, steps: np.ndarray) -> np.ndarray:
        """They come first in the share. Only an epoch's last batch is short."""
        in_batch = np.minimum(total_rows - steps * self.batch_size, self.stop)
        return np.maximum(in_batch - self.start, 0)


class Piece(NamedTuple):
    """Rows `start` to `stop` of a shuffled row group, for one stream."""

    first_step: int
    places: range
    group: int
    start: int
    stop: int


def pieces_of(
    group_rows: Sequence[int], share: Share, streams: int, shuffle: tuple[int, int] | None, steps: range
) -> list[Piece]:
    """What `share` reads for `steps` of an epoch, in the order of need. `shuffle` is (seed, epoch)."""
    groups = np.random.default_rng(shuffle).permutation(len(group_rows)) if shuffle else np.arange(len(group_rows))
    bounds = np.concatenate([[0], np.cumsum(np.asarray(group_rows, np.int64)[groups])]).tolist()
    full_steps, remainder = divmod(bounds[-1], share.batch_size)
    count = min(streams, share.batch_size)
    cuts = [stream * share.batch_size // count for stream in range(count + 1)]

    def line_position(place: int) -> int:
        return full_steps * place + min(place, remainder)

    pieces = []
    for first, last in pairwise(cuts):
        if first >= share.stop or last <= share.start:
            continue
        origin, width = line_position(first), last - first
        position, end = origin + steps.start * width, min(origin + steps.stop * width, line_position(last))
        while position < end:
            index = int(np.searchsorted(bounds, position, side="right")) - 1
            stop = min(end, bounds[index + 1])
            rows = (position - bounds[index], stop - bounds[index])
            pieces.append(Piece((position - origin) // width, range(first, last), int(groups[index]), *rows))
            position = stop
    return sorted(pieces, key=lambda piece: piece.first_step)


def shuffling(rows: int, group: int, batch_size: int, shuffle: tuple[int, int]) -> Copy:
    """Encoding has shuffled the rows already, so for a large batch a few move together, which is faster."""
    length = min(max(batch_size // _RUNS_A_BATCH, 1), _LONGEST_RUN)
    runs = np.random.default_rng((*shuffle, group + 1)).permutation(rows // length)
    in_runs = len(runs) * length

    def copy(target: np.ndarray, source: np.ndarray) -> None:
        source[:in_runs].reshape(-1, length).take(runs, 0, target[:in_runs].reshape(-1, length), mode="clip")
        target[in_runs:] = source[in_runs:]

    return copy
