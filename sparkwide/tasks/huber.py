"""Defines regression with the Huber loss, which limits the influence of outliers."""

from typing import TYPE_CHECKING, Self

import numpy as np

from sparkwide.config import Label
from sparkwide.tasks.metric import Metric, Observations, Term, with_baseline
from sparkwide.tasks.regression import Regression
from sparkwide.tasks.target import LabelTotals, weighted_quantile

if TYPE_CHECKING:
    import tensorflow as tf


class Huber(Regression):
    """Predicts as `Regression` does, but an error e beyond δ counts only in proportion.

        loss = e² / 2              where |e| ≤ δ
        loss = δ·(|e| − δ / 2)     elsewhere

    Example:
        [label]
        column = "price"
        task = "regression"
        loss = "huber"

    Huber, "Robust Estimation of a Location Parameter", 1964.
    """

    LOSS, LEARNING_CURVE = "huber", "scaled Huber loss"

    task: str = "huber"
    delta: float = 0.0

    def with_prior(self, totals: LabelTotals, settings: Label) -> Self:
        (labels, weights), delta = totals.sample, self.delta or totals.deviation or 1.0
        low, high = labels.min(), labels.max()
        for _ in range(60):  # Bisection finds the best constant, at which the clipped errors cancel.
            middle = (low + high) / 2
            low, high = (middle, high) if weights @ np.clip(labels - middle, -delta, delta) > 0 else (low, middle)
        # The scale is the median absolute error, because outliers would inflate the standard deviation.
        scale = weighted_quantile(np.abs(labels - low), weights, 0.5) or delta
        return self.changed(prior=(float(low),), delta=delta, deviation=scale if settings.standardize else 1.0)

    def loss(self, outputs: "tf.Tensor", labels: "tf.Tensor", groups: "tf.Tensor" = None) -> "tf.Tensor":
        import tensorflow as tf

        error = tf.abs(outputs[:, 0] - (labels - self.prior[0]) / self.deviation)
        near = tf.minimum(error, self.delta / self.deviation)
        return near * (error - near / 2)

    def metrics(self, rows: Observations, prediction: str, constant: float) -> dict[str, Metric]:
        def cost(predicted: Term) -> np.ndarray:
            error = np.abs(predicted - rows["label"])
            return np.minimum(error, self.delta) * (error - np.minimum(error, self.delta) / 2)

        usual = super().metrics(rows, prediction, constant)
        own = with_baseline("huber", Metric("Huber loss", cost(rows[prediction])), cost(self.prior[0]))
        return own | {name: usual[name] for name in ("mae", "rmse")}
