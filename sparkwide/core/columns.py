"""Copies the rows of a row group to their places in a chunk of batches, all columns in one call."""

from collections.abc import Sequence

import numpy as np

from sparkwide.core.library import call, contiguous


class ColumnViews:
    """Arrays of 32-bit values that have one shape: [rows] in a row group, and [steps, rows] in a chunk."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self._arrays, self._shape = arrays, arrays[0].shape
        assert all(x.shape == self._shape and x.itemsize == 4 for x in arrays)
        assert self._shape[-1] < 2 or all(x.strides[-1] == 4 for x in arrays)
        self._layout = np.array([(x.ctypes.data, x.strides[0] // 4) for x in arrays], np.uint64)

    def fill(self, places: np.ndarray, source: "ColumnViews", rows: np.ndarray) -> None:
        """Sets `column.flat[places] = other[rows]` for each column and its counterpart in `source`."""
        assert (len(places), len(self._arrays)) == (len(rows), len(source._arrays))
        (height,), (steps, size) = source._shape, self._shape
        indices = contiguous(rows, np.int32), contiguous(places, np.int32), len(rows)
        if call("place_rows", source._layout, height, self._layout, steps, size, len(self._arrays), *indices):
            raise IndexError("A row lies outside its row group, or its place lies outside the chunk.")
