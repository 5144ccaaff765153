"""Defines a timeline, which holds entries sorted by key and time, so that one search finds what lay before a row.

It is stored as Arrow files, called shards, that are mapped into memory. A key's entries may span several shards.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import ClassVar

import numpy as np
import pyarrow as pa
from pydantic import Field

from sparkwide.errors import DataError
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Manifest, Record

FOLDER = "timelines"
"""The folder of encoded data or of a bundle that holds a timeline for each look-up, named by the step's index."""
PLACE = "_sparkwide_place"
"""The column of each entry's key and time, as 16 bytes that sort as the pair does."""
TOTAL = "_sparkwide_total_"
"""The prefix of the columns that hold running sums, which start again with each key and each shard."""
OPEN_SHARDS = 8
"""A process keeps this many shards of a remote timeline in memory."""

_FEW_PLACES = 256
_SIGN = np.uint64(1 << 63)


def places_of(keys: np.ndarray, moments: np.ndarray | float) -> np.ndarray:
    """Returns the PLACE of each key and time. The two arrays are broadcast against each other."""
    bits = (np.asarray(moments, np.float64) + 0.0).view(np.uint64)  # Adding zero turns -0.0 into 0.0.
    pairs = np.empty((*np.broadcast(keys, bits).shape, 2), ">u8")
    pairs[..., 0], pairs[..., 1] = keys.view(np.uint64), np.where(bits & _SIGN, ~bits, bits | _SIGN)
    return pairs.view("S16")[..., 0]


def keys_at(places: np.ndarray) -> np.ndarray:
    return places.view(">u8")[::2].astype(np.uint64).view(np.int64)


def moments_at(places: np.ndarray) -> np.ndarray:
    bits = places.view(">u8")[1::2].astype(np.uint64)
    return np.where(bits & _SIGN, bits ^ _SIGN, ~bits).view(np.float64)


def as_arrow(places: np.ndarray) -> pa.Array:
    return pa.FixedSizeBinaryArray.from_buffers(pa.binary(16), len(places), [None, pa.py_buffer(places.view(np.uint8))])


def places_in(entries: pa.RecordBatch) -> np.ndarray:
    column = entries[PLACE].cast(pa.binary(16))
    return np.frombuffer(column.buffers()[1] or b"", "S16", len(column), 16 * column.offset)


class Shard(Record):
    name: str
    entries: int
    first: str
    last: str
    """The PLACE of the first entry and of the last, in hexadecimal."""
    totals: tuple[float, ...] = ()
    """The running sums of the last entry."""


class TimelineManifest(Manifest):
    FILE: ClassVar[str] = "timeline.json"

    fingerprint: str
    shards: tuple[Shard, ...]
    end: float | None = None
    """The time of the log's last event. A row that gives no time comes just after it."""
    horizon: float | None = None
    """Entries that only rows from before this time would need have been left out."""
    days: dict[str, str] = Field(default_factory=dict)
    """The dates whose rows are in it, each with the version of its source."""
    ends: dict[str, float] = Field(default_factory=dict)
    """The `end` that each recent run reached, by its date."""
    newest_input: int = 0
    """The highest of the numbers that tell which input each entry came from."""
    row_columns: tuple[str, ...] = ()
    """The columns by which a row that two inputs share is recognized."""


def write_shard(file: Location, entries: pa.RecordBatch) -> Shard:
    with file.create() as sink, pa.ipc.new_file(sink, entries.schema) as writer:
        writer.write_batch(entries)
    places, sums = places_in(entries), [name for name in entries.schema.names if name.startswith(TOTAL)]
    totals = [entries[name][-1].as_py() for name in sums] if len(entries) else []
    first, last = places[:1].tobytes().hex(), places[-1:].tobytes().hex()
    return Shard(name=file.name, entries=len(entries), first=first, last=last, totals=totals)


@dataclass(frozen=True)
class Timeline:
    """Entries are addressed by their index, which counts through all the shards."""

    root: Location
    manifest: TimelineManifest
    is_strict: bool = False
    """Whether a row from before the horizon is an error, as it is when there is no log to turn to."""

    @classmethod
    def find(cls, root: Location, *, is_strict: bool = False) -> "Timeline | None":
        manifest = TimelineManifest.find(root)
        return cls(root, manifest, is_strict) if manifest else None

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Timeline, (self.root, self.manifest, self.is_strict)  # Spark sends no open file to its tasks.

    def __len__(self) -> int:
        return int(self._offsets[-1])

    def shards(self) -> Iterator[pa.RecordBatch]:
        return map(self.shard, range(len(self.manifest.shards)))

    def shard(self, number: int) -> pa.RecordBatch:
        return self._opened(number)[0]

    def before(self, keys: np.ndarray, moments: np.ndarray | float) -> np.ndarray:
        """Returns the index that follows each key's last entry from strictly before its time."""
        places = places_of(keys, moments)
        if len(self.manifest.shards) == 1 and places.size < _FEW_PLACES:
            return self._opened(0)[1].searchsorted(places)
        # Searches for neighbouring keys read the same pages, which makes them several times as fast.
        order = np.argsort(np.broadcast_to(keys.view(np.uint64), places.shape), axis=None)
        in_order, found = places.ravel()[order], np.empty(places.size, np.int64)
        for number, own in _groups(self._firsts[1:].searchsorted(in_order)):
            found[order[own]] = self._offsets[number] + self._opened(number)[1].searchsorted(in_order[own])
        return found.reshape(places.shape)

    def take(self, column: str, indices: np.ndarray, is_absent: np.ndarray | None = None) -> pa.Array:
        """Returns a column's values at these indices, with null wherever `is_absent`."""
        if len(self.manifest.shards) == 1 or not len(indices):
            return self.shard(0)[column].take(pa.array(indices, mask=is_absent))
        indices = indices.clip(0, len(self) - 1)
        groups = list(_groups(self._shards_of(indices)))
        parts = [self.shard(number)[column].take(indices[own] - self._offsets[number]) for number, own in groups]
        order = np.argsort(np.concatenate([np.flatnonzero(own) for _, own in groups]))
        return pa.concat_arrays(parts).take(pa.array(order, mask=is_absent))

    def moments(self, indices: np.ndarray) -> np.ndarray:
        """Returns the time of the entry at each index. An index outside the timeline gives an arbitrary time."""
        if not len(self):
            return np.zeros(len(indices))
        return moments_at(self._gathered(indices, lambda number, own: self._opened(number)[1][own]))

    def total(self, index: int, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Returns the running sum of that index over the entries from `starts`, where their key begins, to `stops`."""
        if not len(self):
            return np.zeros(stops.shape)
        sums = self._gathered(stops - 1, lambda number, own: self.shard(number)[f"{TOTAL}{index}"].to_numpy()[own])
        if len(self.manifest.shards) > 1:
            numbers = self._shards_of((stops - 1).clip(0))
            sums += np.where(starts < self._offsets[numbers], self._carried[numbers, index], 0)
        return np.where(stops > starts, sums, 0)

    def _gathered(self, indices: np.ndarray, read: Callable[[int, np.ndarray], np.ndarray]) -> np.ndarray:
        indices = np.minimum(np.maximum(indices, 0), len(self) - 1)
        if len(self.manifest.shards) == 1:
            return read(0, indices)
        found = np.empty(indices.shape, read(0, np.empty(0, int)).dtype)
        for number, own in _groups(self._shards_of(indices)):
            found[own] = read(number, indices[own] - self._offsets[number])
        return found

    def _shards_of(self, indices: np.ndarray) -> np.ndarray:
        return self._offsets[1:-1].searchsorted(indices, "right")

    @cached_property
    def _offsets(self) -> np.ndarray:
        return np.cumsum([0, *(shard.entries for shard in self.manifest.shards)])

    @cached_property
    def _firsts(self) -> np.ndarray:
        return _parsed([shard.first for shard in self.manifest.shards])

    @cached_property
    def _carried(self) -> np.ndarray:
        """For each shard, the sums that its first key has in the shards before it."""
        shards = self.manifest.shards
        firsts, lasts = keys_at(self._firsts), keys_at(_parsed([shard.last for shard in shards]))
        carried = np.zeros((len(shards), len(shards[0].totals)))
        for number in np.flatnonzero(lasts[:-1] == firsts[1:]):
            carried[number + 1] = shards[number].totals + carried[number] * (firsts[number] == lasts[number])
        return carried

    @cached_property
    def _opened(self) -> Callable[[int], tuple[pa.RecordBatch, np.ndarray]]:
        root, shards = self.root, self.manifest.shards

        @lru_cache(None if root.is_local else OPEN_SHARDS)
        def opened(number: int) -> tuple[pa.RecordBatch, np.ndarray]:
            file = root / shards[number].name
            try:
                source = pa.memory_map(file.path) if file.is_local else pa.py_buffer(file.read_bytes())
                entries = pa.ipc.open_file(source).get_batch(0)
            except (OSError, pa.ArrowException) as error:
                raise DataError(f"{file} cannot be read ({error}). Restore it, or run again with --force.") from None
            return entries, places_in(entries)

        return opened


def _parsed(places: Sequence[str]) -> np.ndarray:
    return np.frombuffer(bytes.fromhex("".join(places)), "S16")


def _groups(numbers: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    return ((int(number), numbers == number) for number in np.flatnonzero(np.bincount(numbers.ravel())))
