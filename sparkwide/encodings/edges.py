"""Judges whether the edges that an earlier model fitted still tell today's numbers apart."""

from collections.abc import Sequence

import numpy as np

_LEAST_INFORMATION = 0.85


def still_fit(earlier: Sequence[float], today: Sequence[float], values: np.ndarray) -> bool:
    """Returns whether the `earlier` edges keep nearly as much information about `values` as those fitted to them."""
    return _entropy(earlier, values) >= _LEAST_INFORMATION * _entropy(today, values)


def _entropy(edges: Sequence[float], values: np.ndarray) -> float:
    _, counts = np.unique(np.searchsorted(edges, values[~np.isnan(values)], side="right"), return_counts=True)
    shares = counts / counts.sum()
    return float(-shares @ np.log2(shares))
