"""Estimates how long late labels take to come, and so how far a young row's label can be trusted."""

from typing import NamedTuple, Self

import numpy as np

from sparkwide.storage.manifests import Record

_KNOTS = 200
_LEAST_AT_RISK = 10  # A step of the curve is damped where fewer positives than this could have shown it.


class Maturity(NamedTuple):
    """Two shares of a row's final probability, for a row that had no label when it was last learned."""

    due: np.ndarray
    """The share that has had time to come since then."""
    outstanding: np.ndarray
    """The share that has yet to come."""


class Delays(Record):
    """The distribution of the time from a row to its positive label, as points of its cumulative curve."""

    ages: tuple[float, ...] = (0.0,)
    shares: tuple[float, ...] = (1.0,)
    until: float
    """The time up to which the labels of the newest rows were known."""

    @classmethod
    def of(cls, delays: np.ndarray, ages: np.ndarray, weights: np.ndarray, until: float) -> Self:
        """Estimates the curve from some positives. `ages` says how old each row was when labels were last read.

        A long delay shows only in old rows, so plain shares would make delays look short. This estimator compares each
        delay only with the rows that were old enough to show it.

        Lynden-Bell, "A Method of Allowing for Known Observational Selection in Small Samples", 1971.
        """
        if not len(delays):
            return cls(until=until)
        steps, places = np.unique(delays, return_inverse=True)
        arrived, by_age = np.bincount(places, weights), np.argsort(ages)
        too_young = np.append(0, weights[by_age].cumsum())[ages[by_age].searchsorted(steps)]
        at_risk = np.maximum(arrived.cumsum() - too_young, _LEAST_AT_RISK * weights.mean())
        stays = np.clip(1 - arrived / at_risk, 0, 1)
        shares = np.append(stays[:0:-1].cumprod()[::-1], 1)
        kept = np.unique([0, *shares.searchsorted(np.linspace(0, 1, _KNOTS)).clip(max=len(steps) - 1)])
        if len(steps) <= _KNOTS:
            kept = np.arange(len(steps))
        return cls(ages=steps[kept].tolist(), shares=shares[kept].tolist(), until=until)

    def maturity(self, moments: np.ndarray, since: np.ndarray | float, until: float) -> Maturity:
        """Returns the maturity of rows from these moments. `since` is when each was last learned, or else NaN."""
        now, before = (self._share_by(when - moments) for when in (until, since))
        return Maturity(np.maximum(now - before, 0), 1 - now)

    def _share_by(self, ages: np.ndarray) -> np.ndarray:
        return np.append(0, self.shares)[np.searchsorted(self.ages, np.nan_to_num(ages, nan=-1), "right")]
