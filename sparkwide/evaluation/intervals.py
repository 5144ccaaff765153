"""Computes a metric and its 95% confidence interval from five sums over the rows.

A metric is a ratio R = Σwa / Σwb. Over other samples of independent rows it varies by Σw²(a − Rb)² / (Σwb)²: the delta
method, which for AUC is that of DeLong, DeLong and Clarke-Pearson (1988). A weight says how much a row matters, and
does not make it several rows.
"""

import math
from dataclasses import dataclass

import numpy as np

from sparkwide.tasks import Metric

Z = 1.96
ENOUGH = 20
"""The fewest rows of each kind that can judge a model. With fewer, their spread is too rough a guide to the error."""


def effective_rows(sums: np.ndarray) -> float:
    """Returns Kish's effective sample size, (Σw)² / Σw², of some rows, from the sums of a metric that marks them.

    That many rows of equal weight would tell as much as these rows do.
    """
    weight, _, squares, _, _ = sums.tolist()
    return round(weight**2 / squares, 1) if squares else 0.0


@dataclass(frozen=True)
class Estimate:
    value: float | None
    """The metric's value, or None where it is not defined."""
    interval: list[float] | None

    @classmethod
    def of(cls, metric: Metric, sums: np.ndarray, *, too_few: bool) -> "Estimate":
        """Returns the metric's value and interval from its five `CellTotals.sums`.

        With `too_few` rows, only a metric that is a share gets an interval, which is the widest possible.
        """
        if not (np.isfinite(sums).all() and sums[1]):
            return cls(None, None)
        a, b, aa, ab, bb = sums.tolist()
        ratio, roles = a / b, 4 if metric.of_pairs else 1  # In a metric of pairs, a row moves the mean twice as far.
        variance, rows = roles * max(aa - 2 * ratio * ab + ratio**2 * bb, 0) / b**2, b**2 / bb / roles
        if metric.scale == "share":
            share = min(max(ratio, 0.0), 1.0)
            spread = share * (1 - share)
            if too_few or spread < 1e-12:
                return cls(share, _wilson(share, 1 / rows))
            # The second term allows for a bad row that a small sample lacks. Without it, simulated intervals of
            # an AUC of 0.98 on 30 positives hold the truth 86 times in 100, and with it 97.
            return cls(share, _wilson(share, variance / spread + 2 / rows**2))
        finish, reach = math.sqrt if metric.root else float, Z * math.sqrt(variance)
        if too_few or rows < Z**2:  # With fewer than Z² rows, the divisor cannot be told from zero.
            return cls(finish(ratio), None)
        if metric.scale == "positive" and ratio > 0:
            ends = ratio * math.exp(-reach / ratio), ratio * math.exp(reach / ratio)
        else:
            ends = ratio - reach, ratio + reach
        return cls(finish(ratio), list(map(finish, ends)))


def _wilson(share: float, per_row: float) -> list[float]:
    """Returns Wilson's score interval for a share that was observed in 1 / `per_row` rows."""
    k = Z**2 * per_row
    middle, reach = (share + k / 2) / (1 + k), math.sqrt(k * share * (1 - share) + k**2 / 4) / (1 + k)
    return [min(max(middle - reach, 0.0), share), max(min(middle + reach, 1.0), share)]
