"""Stores tables as `.npy` files of float32, written and read in pieces so that none has to fit in memory."""

import io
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

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Returns these rows. They must ascend and should lie close together, since all rows between them are read."""
        result = np.empty((len(rows), self.width), np.float32)
        count, row_bytes = len(self.shards), 4 * self.width
        for index, shard in enumerate(self.shards):
            here = rows % count == index
            if len(indices := rows[here] // count):
                first, size = int(indices[0]), int(indices[-1] - indices[0] + 1) * row_bytes
                with shard.open() as file:
                    content = file.read_at(size, min(HEADER_BYTES + first * row_bytes, file.size()))
                if len(content) != size:
                    raise DataError(f"{shard} is cut short. Restore it, or train again with --force.")
                result[here] = np.frombuffer(content, "<f4").reshape(-1, self.width)[indices - first]
        return result
