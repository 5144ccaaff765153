"""Computes fast 64-bit hashes of whole rows, for splitting and shuffling.

Stored splits depend on these hashes, so they must not change.
"""

from collections.abc import Iterable

import numpy as np

_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
MISSING = np.uint64(0x6A09E667F3BCC908)


def mixed(parts: Iterable[np.ndarray], rows: int, seed: int = 0) -> np.ndarray:
    """Combines arrays of uint64, in order, into one hash per row, in which every bit depends on all the input bits."""
    state = np.full(rows, seed + 1, np.uint64) * _ODD[0]
    for part in parts:
        state ^= part
        state ^= state >> np.uint64(32)
        state *= _ODD[0]
    for shift, multiplier in zip((30, 27, 31), _ODD, strict=True):
        state ^= state >> np.uint64(shift)
        state *= multiplier
    return state


def summed(items: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Returns a hash for each list, made from its items' hashes and their order."""
    ends = np.cumsum(lengths, dtype=np.int64)
    places = np.arange(len(items)) - np.repeat(ends - lengths, lengths)
    totals = np.append(np.uint64(0), np.cumsum(mixed([items, places.astype(np.uint64)], len(items))))
    return totals[ends] - totals[ends - lengths]


def uniform(hashes: np.ndarray) -> np.ndarray:
    """Maps 64-bit hashes to uniform floats in [0, 1)."""
    return (hashes >> np.uint64(11)) / 2.0**53
