"""Maps 64-bit keys to ids, and finds the unique ids of a batch."""

import threading

import numpy as np

from sparkwide.core.library import call, contiguous

_CHEAP_BITS = 16  # A small table gets more slots for each key, so that few keys have to search for theirs.


class KeyIndex:
    """A hash table from distinct int64 keys to ids that are not negative. It takes 24 to 48 bytes for each key.

    Without `ids`, a key's id is its position.
    """

    def __init__(self, keys: np.ndarray, ids: np.ndarray | None = None) -> None:
        ids = contiguous(np.arange(len(keys)) if ids is None else ids, np.int32)
        assert len(ids) == len(keys)
        self._bits = max(len(keys).bit_length() + 1, min(len(keys).bit_length() + 3, _CHEAP_BITS))
        self._slots = np.full((1 << self._bits, 3), -1, np.int32)
        call("insert_keys", self._slots, self._bits, contiguous(keys, np.int64), ids, len(keys))

    def find(self, keys: np.ndarray, unknown: int) -> np.ndarray:
        """Returns each key's id as int32, or `unknown` for a key that is not in the table."""
        ids = np.empty(len(keys), np.int32)
        call("find_keys", self._slots, self._bits, contiguous(keys, np.int64), len(keys), unknown, ids)
        return ids


class UniqueIds:
    """Finds unique ids below `height`. Each thread that calls it keeps an array with a cell for each possible id."""

    def __init__(self, height: int) -> None:
        self._height, self._of_thread = height, threading.local()

    def __call__(self, ids: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
        """Returns each step's unique ids, and overwrites each of `ids` with its position among those of its step.

        `ids` is an int32 array with the steps' ids end to end, and `lengths` has the number of ids of each step.
        """
        bounds = np.append(0, np.cumsum(lengths, dtype=np.int64))
        assert (ids.dtype, ids.size, ids.flags.writeable) == (np.int32, bounds[-1], True)
        if not hasattr(self._of_thread, "marks"):
            self._of_thread.marks = np.empty(self._height, np.uint32)
        unique, counts = np.empty(ids.size, np.int32), np.empty(len(lengths), np.int64)
        marks, first = self._of_thread.marks, np.empty(lengths.max(initial=0), np.uint32)
        if call("find_unique", ids, bounds, len(lengths), marks, self._height, first, unique, counts):
            raise IndexError(f"An id lies outside its table of {self._height:,} rows.")
        return [unique[start : start + count] for start, count in zip(bounds, counts, strict=False)]
