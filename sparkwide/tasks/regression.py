"""Defines regression with the squared error, whose label is a number."""

from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.config import Label
from sparkwide.tasks.metric import Metric, Observations, of_means, with_baseline
from sparkwide.tasks.target import LabelTotals, Target

if TYPE_CHECKING:
    import tensorflow as tf

    from sparkwide.values.column import Column

_LARGEST_LABEL = 1e18  # A label's square must still fit in a float32.


def read_amounts(column: "Column", settings: Label, *, signed: bool) -> pa.Array:
    """Returns a label column as numbers, and flags those that are missing, too large or, unless `signed`, negative."""
    values = column.numbers(settings.symbols, settings.decimal)
    invalid = pc.greater_equal(pc.abs(values), _LARGEST_LABEL).fill_null(True)
    column.flag(invalid, "the label, which must be a finite number")
    if not signed:
        column.flag(pc.less(values, 0), f"the label, which cannot be negative for {settings.objective}")
    return values


class Regression(Target):
    """Predicts the label's mean, from outputs of [rows, 1]. The error counts in standard deviations of the label.

        ŷ = output · deviation + prior
        loss = ((ŷ − y) / deviation)²

    Example:
        [label]
        column = "price"
        task = "regression"

    This is least squares, after Legendre, 1805.
    """

    LOSS, LEARNING_CURVE, OUTPUT = "rmse", "squared error ÷ label variance", "the prediction"
    READS_NUMBERS = True

    task: str = "regression"

    def read(self, column: "Column", settings: Label) -> pa.Array:
        return read_amounts(column, settings, signed=True)

    def mean(self, totals: LabelTotals, settings: Label) -> float:
        return totals.mean

    def with_prior(self, totals: LabelTotals, settings: Label) -> Self:
        if not settings.standardize:
            return self.changed(prior=(0.0,))
        return self.changed(prior=(totals.mean,), deviation=totals.deviation or 1.0)

    def loss(self, outputs: "tf.Tensor", labels: "tf.Tensor", groups: "tf.Tensor" = None) -> "tf.Tensor":
        error = outputs[:, 0] - (labels - self.prior[0]) / self.deviation
        return error * error

    def label_scale(self, mean: float) -> float:
        return max(abs(mean), self.deviation)  # A mean near zero is judged against the label's spread.

    def metrics(self, rows: Observations, prediction: str, constant: float) -> dict[str, Metric]:
        label, predicted = rows["label"], rows[prediction]
        return {
            **with_baseline("rmse", Metric("RMSE", (predicted - label) ** 2, root=True), (constant - label) ** 2),
            "mae": Metric("MAE", np.abs(predicted - label)),
            **of_means(predicted, label, "real"),
        }
