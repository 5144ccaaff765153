"""Stores tables as `.npy` files of float32, written and read in pieces so that none has to fit in memory."""

import io
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sparkwide.errors import DataError
from sparkwide.storage.location import Location

HEADER_BYTES = 128
_PIECE_BYTES = 16 << 20


def pieces(rows: int, width: int) -> Iterator[range]:
    step = max(1, _PIECE_BYTES // (4 * width))
    return (range(start, min(start + step, rows)) for start in range(0, rows, step))


def header(rows: int, width: int) -> bytes:
    buffer = io.BytesIO()
    np.lib.format.write_array_header_1_0(buffer, {"descr": "<f4", "fortran_order": False, "shape": (rows, width)})
    assert buffer.tell() == HEADER_BYTES
    return buffer.getvalue()


def write_array(file: Location, rows: int, width: int, blocks: Iterable[np.ndarray]) -> None:
    with file.create() as sink:
        sink.write(header(rows, width))
        for block in blocks:
            sink.write(np.ascontiguousarray(block, "<f4").data.cast("B"))


def write_named(file: Location, arrays: dict[str, np.ndarray]) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)  # type: ignore[arg-type]
    file.write_bytes(buffer.getvalue())


def read_named(file: Location) -> dict[str, np.ndarray]:
    return dict(np.load(io.BytesIO(file.read_bytes()), allow_pickle=False))


@dataclass(frozen=True)
class StoredArray:
    """A table that is stored in n shard files. Row r lies in shard r mod n, at index r div n."""

    shards: Sequence[Location]
    width: int

    def read(self, rows: range) -> np.ndarray:
        """Returns these rows. Their step should be small, since a shard's rows between them are read too."""
        result, count = np.empty((len(rows), self.width), np.float32), len(self.shards)
        period = count // math.gcd(rows.step, count)  # Rows that are this many places apart lie in one shard.
        for first in range(min(period, len(rows))):
            own = rows[first::period]
            stretch = self._stretch(self.shards[own.start % count], own.start // count, own[-1] // count + 1)
            result[first::period] = stretch[:: own.step // count]
        return result

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Returns rows in any order, with one read for each piece of the table that holds some."""
        result, first = np.empty((len(rows), self.width), np.float32), int(rows.min())
        for piece in pieces(int(rows.max()) + 1 - first, self.width):
            if len(own := rows[here := (first + piece.start <= rows) & (rows < first + piece.stop)]):
                result[here] = self.read(range(own.min(), own.max() + 1)).take(own - own.min(), axis=0)
        return result

    def _stretch(self, shard: Location, start: int, stop: int) -> np.ndarray:
        row_bytes = 4 * self.width
        with shard.open() as file:
            content = file.read_at((stop - start) * row_bytes, min(HEADER_BYTES + start * row_bytes, file.size()))
        if len(content) != (stop - start) * row_bytes:
            raise DataError(f"{shard} is cut short. Restore it, or train again with --force.")
        return np.frombuffer(content, "<f4").reshape(-1, self.width)
