"""A binary model's thresholds and curves, from one bounded histogram of its predictions."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkwide.evaluation.auc import BAND
from sparkwide.spark import sql
from sparkwide.storage.manifests import Record

THRESHOLDS = 1000
_CURVE_POINTS, _CALIBRATION_BINS = 200, 20


class Curves(Record):
    roc: list[tuple[float, float]]
    """(false positive rate, true positive rate)"""
    precision_recall: list[tuple[float, float]]
    """(recall, precision)"""
    calibration: list[tuple[float, float]]
    """(mean prediction, share of positives), in bins of about equal weight."""


@dataclass(frozen=True)
class ScoreHistogram:
    """Cells of predictions, highest first."""

    threshold: np.ndarray
    """The largest k for which the cell's predictions are at least k / 1000."""
    yes: np.ndarray
    no: np.ndarray
    predicted: np.ndarray

    def thresholds(self) -> pa.Table:
        """A row counts as positive where its prediction is at least the threshold."""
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
        """At 0.5: [[tn, fp], [fn, tp]]."""
        (row,) = self.thresholds().slice(THRESHOLDS // 2, 1).to_pylist()
        return [[row["tn"], row["fp"]], [row["fn"], row["tp"]]]

    def curves(self) -> Curves:
        true, false, predicted = (np.concatenate([[0], w.cumsum()]) for w in (self.yes, self.no, self.predicted))
        seen = true + false

        def cuts(count: int) -> np.ndarray:
            return np.unique(np.searchsorted(seen, np.linspace(0, seen[-1], count + 1)))

        def points(x: np.ndarray, y: np.ndarray) -> list[tuple[float, float]]:
            return [(a, b) for a, b in zip(x.tolist(), y.tolist(), strict=True) if np.isfinite([a, b]).all()]

        at, bins = cuts(_CURVE_POINTS), cuts(_CALIBRATION_BINS)
        with np.errstate(invalid="ignore", divide="ignore"):
            return Curves(
                roc=points(false[at] / false[-1], true[at] / true[-1]),
                precision_recall=points(true[at] / true[-1], true[at] / seen[at]),
                calibration=points(*(np.diff(x[bins])[::-1] / np.diff(seen[bins])[::-1] for x in (predicted, true))),
            )


def score_histograms(rows: DataFrame) -> dict[str, ScoreHistogram]:
    cells = rows.groupBy(
        "split", F.expr(f"floor(prediction * {THRESHOLDS}) AS threshold"), F.expr(f"{BAND} AS band")
    ).agg(
        F.expr("sum(weight * label) AS yes"),
        F.expr("sum(weight * (1 - label)) AS no"),
        F.expr("sum(weight * prediction) AS predicted"),
    )
    table = sql.collect_arrow(cells).sort_by([("threshold", "descending"), ("band", "descending")])
    splits = table["split"].to_numpy()
    return {
        split: ScoreHistogram(
            *(table[name].to_numpy()[splits == split] for name in ("threshold", "yes", "no", "predicted"))
        )
        for split in set(splits)
    }
