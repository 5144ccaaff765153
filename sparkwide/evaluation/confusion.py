"""Builds a multiclass confusion matrix. It grows with the square of the classes, so the smallest ones are merged."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkwide.evaluation.metrics import Metrics
from sparkwide.spark import sql
from sparkwide.tasks import Target

MOST_CLASSES = 100


def class_confusion(rows: DataFrame, target: Target) -> dict[str, np.ndarray]:
    """Returns a matrix for each split, with the total weight by true class (rows) and predicted class (columns)."""
    cells = rows.groupBy("split", "label", F.expr("array_position(prediction, array_max(prediction)) - 1 AS predicted"))
    table = sql.collect_arrow(cells.agg(F.expr("sum(weight) AS weight")))
    splits, true, predicted, weights = (column.to_numpy() for column in table.columns)
    matrices = {split: np.zeros((len(target.classes),) * 2) for split in set(splits)}
    for split, matrix in matrices.items():
        own = splits == split
        matrix[true[own].astype(int), predicted[own]] = weights[own]
    return matrices


def cells_of(matrix: np.ndarray, classes: Sequence[str]) -> pa.Table:
    """Returns a table with a row for each cell of the matrix that is not zero."""
    true, predicted = np.nonzero(matrix)
    names = pa.array(classes, pa.string())
    return pa.table({"true": names.take(true), "predicted": names.take(predicted), "weight": matrix[true, predicted]})


def folded(matrix: np.ndarray, classes: Sequence[str], most: int, others: int = 0) -> Metrics:
    """Returns `classes` and a `confusion_matrix` of at most `most` rows, merging the smallest classes into the last.

    `other_classes` then says how many were merged. `others` is the number of classes that the last row of `matrix`
    stands for already.
    """
    if len(classes) > most:
        named = len(classes) - bool(others)
        order = [*np.argsort(-matrix[:named].sum(axis=1), kind="stable"), *range(named, len(classes))]
        starts, others = np.arange(most), others + named - (most - 1)
        matrix = np.add.reduceat(np.add.reduceat(matrix[np.ix_(order, order)], starts, axis=0), starts, axis=1)
        classes = [*(classes[index] for index in order[: most - 1]), f"({others} others)"]
    figures: Metrics = {"classes": list(classes), "confusion_matrix": matrix.tolist()}
    return figures | ({"other_classes": others} if others else {})
