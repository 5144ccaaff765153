"""Computes a binary model's thresholds and curves from one histogram of its predictions, whose size is bounded."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkwide.evaluation.auc import WEIGHTS, band
from sparkwide.spark import sql
from sparkwide.storage.manifests import Record

THRESHOLDS = 1000
_CURVE_POINTS = 100
_LEAST_BINS, _MOST_BINS, _PER_BIN = 5, 20, 20


class Curves(Record):
    roc: list[tuple[float, float]]
    """The points (false positive rate, true positive rate)."""
    precision_recall: list[tuple[float, float]]
    """The points (recall, precision)."""
    calibration: list[tuple[float, float]]
    """The points (mean prediction, share of positives), from bins that are about equally reliable."""


@dataclass(frozen=True)
class ScoreHistogram:
    """A histogram of predictions, highest cell first, with the weight of the positives and negatives in each cell."""

    threshold: np.ndarray
    """The largest k for which the cell's predictions are at least k / 1000."""
    yes: np.ndarray
    no: np.ndarray
    predicted: np.ndarray

    def thresholds(self) -> pa.Table:
        """Returns the confusion counts and rates at each threshold. A prediction at or above it counts as positive."""
        true, false = (np.bincount(self.threshold, w, THRESHOLDS + 1)[::-1].cumsum()[::-1] for w in (self.yes, self.no))
        with np.errstate(invalid="ignore"):
            rates = {
                "fpr": false / false[0],
                "tpr": true / true[0],
                "recall": true / true[0],
                "precision": true / (true + false),
            }
        counts = {"tp": true, "fp": false, "fn": true[0] - true, "tn": false[0] - false}
        columns = {"threshold": np.arange(THRESHOLDS + 1) / THRESHOLDS} | counts | rates
        return pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()})

    def confusion_matrix(self) -> list[list[float]]:
        """Returns [[tn, fp], [fn, tp]] at the threshold 0.5."""
        (row,) = self.thresholds().slice(THRESHOLDS // 2, 1).to_pylist()
        return [[row["tn"], row["fp"]], [row["fn"], row["tp"]]]

    def curves(self, rarer_rows: float) -> Curves:
        """Returns the ROC, precision-recall and calibration curves. `rarer_rows` counts the rarer class's rows."""
        true, false = (np.concatenate([[0], weights.cumsum()]) for weights in (self.yes, self.no))
        # The points step evenly through each class, since all of a rare one may lie within the other's first step.
        steps = np.linspace(0, 1, _CURVE_POINTS + 1)
        at = np.union1d(*(np.searchsorted(side, steps * side[-1]) for side in (true, false)))
        found = at[true[at] > 0]
        with np.errstate(invalid="ignore", divide="ignore"):
            return Curves(
                roc=_points(false[at] / false[-1], true[at] / true[-1]),
                precision_recall=_points(true[found] / true[-1], true[found] / (true + false)[found]),
                calibration=self._calibration(int(np.clip(rarer_rows / _PER_BIN, _LEAST_BINS, _MOST_BINS))),
            )

    def _calibration(self, count: int) -> list[tuple[float, float]]:
        """Returns the calibration curve's points, from at most `count` bins.

        Each bin has about the same Σp(1 − p), so each expects about the same number of rows of a rare class.
        """
        weight = self.yes + self.no
        doubt = np.nan_to_num(self.predicted * (1 - self.predicted / weight)).clip(0) + 1e-12 * weight
        bins = np.nan_to_num(count * (doubt.cumsum() - doubt / 2) / doubt.sum()).astype(int).clip(max=count - 1)
        return _points(*(np.bincount(bins, part) / np.bincount(bins, weight) for part in (self.predicted, self.yes)))[
            ::-1
        ]


def _points(x: np.ndarray, y: np.ndarray) -> list[tuple[float, float]]:
    return [(a, b) for a, b in zip(x.tolist(), y.tolist(), strict=True) if np.isfinite([a, b]).all()]


def score_histograms(rows: DataFrame) -> dict[str, ScoreHistogram]:
    cells = rows.groupBy(
        "split", F.expr(f"floor(prediction * {THRESHOLDS}) AS threshold"), F.expr(f"{band('prediction')} AS band")
    ).agg(*sql.aliased(**WEIGHTS, predicted="sum(weight * prediction)"))
    table = sql.collect_arrow(cells).sort_by([("threshold", "descending"), ("band", "descending")])
    splits = table["split"].to_numpy()
    return {
        split: ScoreHistogram(
            *(table[name].to_numpy()[splits == split] for name in ("threshold", "yes", "no", "predicted"))
        )
        for split in set(splits)
    }
