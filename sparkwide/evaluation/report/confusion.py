"""A confusion matrix that fits on a page."""

from dataclasses import dataclass

import numpy as np

from sparkwide.evaluation.metrics import Metrics

_MOST_CLASSES = 10


@dataclass(frozen=True)
class Confusion:
    classes: list[str]
    cells: list[list[tuple[float, float]]]
    """By true class, then predicted class: the weight, and its share of the true class."""


def confusion_of(metrics: Metrics) -> Confusion | None:
    """Of many classes, the smallest are taken together."""
    if "confusion_matrix" not in metrics:
        return None
    matrix = np.array(metrics["confusion_matrix"], np.float64)
    classes = list(metrics.get("classes", ("negative", "positive")))
    if len(classes) > _MOST_CLASSES:
        order = np.argsort(-matrix.sum(axis=1), kind="stable")
        starts = np.arange(_MOST_CLASSES)
        matrix = np.add.reduceat(np.add.reduceat(matrix[np.ix_(order, order)], starts, axis=0), starts, axis=1)
        classes = [*(classes[index] for index in order[: starts[-1]]), f"({len(classes) - starts[-1]} others)"]
    return Confusion(classes, [[(cell, cell and cell / sum(row)) for cell in row] for row in matrix.tolist()])
