"""Keeps a copy of a large table on the host, from which a checkpoint is written while training goes on."""

from collections.abc import Iterable, Iterator

import numpy as np

from sparkwide.core.rows import copy_changed_rows
from sparkwide.storage import arrays


class Snapshot:
    """A copy of some rows of a table, which knows those that have changed since they were last taken whole."""

    def __init__(self, rows: int, width: int) -> None:
        # The memory is filled here, because its first use costs far more than a later copy into it does.
        self._values = np.ones((rows, width), np.float32)
        self._is_changed = np.ones(rows, bool)

    def update(self, pieces: Iterable[np.ndarray]) -> None:
        """Takes in all the rows, divided as `arrays.pieces` divides them."""
        for rows, piece in zip(arrays.pieces(*self._values.shape), pieces, strict=True):
            own = slice(rows.start, rows.stop)
            copy_changed_rows(piece, self._values[own], self._is_changed[own])

    @property
    def changed_bytes(self) -> int:
        return int(np.count_nonzero(self._is_changed)) * self._values.strides[0]

    @property
    def bytes(self) -> int:
        return self._values.nbytes

    def whole(self) -> Iterator[np.ndarray]:
        """Returns all the rows in pieces. From now on, changes are counted against these."""
        self._is_changed[:] = False
        return (self._values[rows.start : rows.stop] for rows in arrays.pieces(*self._values.shape))

    def changes(self) -> tuple[np.ndarray, Iterator[np.ndarray]]:
        """Returns the indices of the changed rows, and those rows in pieces."""
        indices = np.flatnonzero(self._is_changed)
        pieces = arrays.pieces(len(indices), self._values.shape[1])
        return indices, (self._values[indices[piece.start : piece.stop]] for piece in pieces)
