"""Prepares a confusion matrix that is small enough to fit on the page."""

from dataclasses import dataclass

import numpy as np

from sparkwide.evaluation.confusion import folded
from sparkwide.evaluation.metrics import Metrics

_MOST_CLASSES = 10


@dataclass(frozen=True)
class Confusion:
    classes: list[str]
    cells: list[list[tuple[float, float]]]
    """Each cell's weight and its share of the true class, indexed by true class and then by predicted class."""


def confusion_of(metrics: Metrics) -> Confusion | None:
    """Returns the matrix to show, or None if there is none. If there are many classes, the smallest are merged."""
    if "confusion_matrix" not in metrics:
        return None
    matrix = np.array(metrics["confusion_matrix"], np.float64)
    classes = metrics.get("classes", ("negative", "positive"))
    shown = folded(matrix, classes, _MOST_CLASSES, metrics.get("other_classes", 0))
    cells = [[(cell, cell and cell / sum(row)) for cell in row] for row in shown["confusion_matrix"]]
    return Confusion(shown["classes"], cells)
