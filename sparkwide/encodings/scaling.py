"""Fits how numbers are scaled and bucketed, from a sample of the training rows."""

import numpy as np

from sparkwide.encodings.spec import Scaling

DEFAULT_BUCKETS = 32
_HEAVY_SKEW = 2.0
_UNSCALED_LIMIT = 1e6


def fit_scaling(values: np.ndarray, transform: str) -> Scaling:
    present = values[~np.isnan(values)].astype(np.float64)
    flags_missing = len(present) < len(values)
    if transform == "none":
        return Scaling(limit=_UNSCALED_LIMIT, flags_missing=flags_missing)
    if not len(present):
        return Scaling(limit=0.0)  # nothing can be learned about it, so it must not move a prediction later
    # A few wild values must not flatten all the others.
    present = np.clip(present, *np.quantile(present, [0.001, 0.999], method="nearest"))
    log = transform == "log" or (transform == "auto" and abs(_skew(present)) > _HEAVY_SKEW)
    if log:
        present = signed_log(present)
    deviation = present.std() if np.ptp(present) > 0 else 1.0
    return Scaling(log=log, mean=present.mean(), deviation=deviation, flags_missing=flags_missing)


def fit_edges(values: np.ndarray, buckets: int) -> tuple[float, ...]:
    """Each edge is a value that starts a bucket. A value that fills several quantiles gets one to itself."""
    present = np.sort(values[np.isfinite(values)])
    if not len(present):
        return ()
    distinct = np.unique(present)
    if len(distinct) <= buckets:
        return tuple(distinct[1:].tolist())
    quantiles = present[np.arange(buckets) * len(present) // buckets]
    edges, repeats = np.unique(quantiles, return_counts=True)
    after_crowds = np.searchsorted(distinct, edges[repeats > 1]) + 1
    edges = np.union1d(edges, distinct[after_crowds[after_crowds < len(distinct)]])
    if (remaining := buckets - len(edges)) > buckets // 2 and len(rest := present[~np.isin(present, edges)]):
        edges = np.union1d(edges, rest[np.arange(remaining) * len(rest) // remaining])
    return tuple(edges[1:].tolist())


def signed_log(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.log1p(np.abs(values))


def _skew(values: np.ndarray) -> float:
    deviation = values.std()
    return float((((values - values.mean()) / deviation) ** 3).mean()) if deviation else 0.0
