"""Keeps a copy of a table's rows up to date."""

import numpy as np

from sparkwide.core.library import call, contiguous


def copy_changed_rows(source: np.ndarray, copy: np.ndarray, is_changed: np.ndarray) -> None:
    """Makes `copy` equal to `source`, and sets `is_changed` for each row in which any bit differed."""
    assert (source.shape, is_changed.shape, is_changed.dtype) == (copy.shape, copy.shape[:1], bool)
    call("copy_changed_rows", contiguous(source, copy.dtype), copy, len(copy), copy[:1].nbytes, is_changed)
