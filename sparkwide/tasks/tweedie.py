"""Defines Tweedie and Poisson regression, for amounts and counts that are never negative and often zero."""

import math
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa

from sparkwide.config import Label
from sparkwide.errors import DataError
from sparkwide.tasks.metric import Metric, Observations, Term, of_means, with_baseline
from sparkwide.tasks.regression import read_amounts
from sparkwide.tasks.target import LabelTotals, Target

if TYPE_CHECKING:
    import tensorflow as tf

    from sparkwide.values.column import Column

_LARGEST_OUTPUT = 30.0  # An output's exponential must still fit in a float32 after it is scaled.
_TINY = 1e-30


class Tweedie(Target):
    """Predicts the mean of an amount whose variance grows as μᵖ, for 1 < p < 2, from outputs of [rows, 1].

        μ = exposure · exp(output + prior)
        loss = 2·(y²⁻ᵖ / ((1 − p)(2 − p)) − y·μ¹⁻ᵖ / (1 − p) + μ²⁻ᵖ / (2 − p))

    Training divides the loss by the dispersion, so that the same learning rates suit any unit and any spread.

    Example:
        [label]
        column = "spend"
        task = "regression"
        loss = "tweedie"

    Jørgensen, "Exponential Dispersion Models", 1987.
    """

    LOSS, LEARNING_CURVE, OUTPUT, LINK = (
        "deviance",
        "half the deviance ÷ dispersion",
        "the logarithm of the prediction",
        "log",
    )
    READS_NUMBERS = True

    task: str = "tweedie"
    power: float = 1.5
    unit: float = 1.0
    """The mean label, which is the unit in which the loss measures labels and predictions."""
    dispersion: float = 1.0
    """The variance of the label after it is divided by `unit`."""

    def read(self, column: "Column", settings: Label) -> pa.Array:
        return read_amounts(column, settings, signed=False)

    def mean(self, totals: LabelTotals, settings: Label) -> float:
        if not totals.mean > 0:
            raise DataError(f"{settings.column!r} is always 0 in training. Check the label and [split].")
        return totals.mean

    def with_prior(self, totals: LabelTotals, settings: Label) -> Self:
        mean = self.mean(totals, settings)
        dispersion = (totals.deviation / mean) ** 2 or 1.0
        return self.changed(prior=(math.log(mean / totals.exposure),), unit=mean, dispersion=dispersion)

    def loss(self, outputs: "tf.Tensor", labels: "tf.Tensor", groups: "tf.Tensor" = None) -> "tf.Tensor":
        import tensorflow as tf

        log_mean = outputs[:, 0] + (self.prior[0] - math.log(self.unit))
        log_mean -= tf.stop_gradient(log_mean - tf.clip_by_value(log_mean, -_LARGEST_OUTPUT, _LARGEST_OUTPUT))
        return self._deviance(labels / self.unit, log_mean) / (2 * self.dispersion)

    def predict(self, outputs: "tf.Tensor") -> "tf.Tensor":
        import tensorflow as tf

        return tf.exp(tf.minimum(self.logits(outputs), math.log(self.unit) + _LARGEST_OUTPUT))

    def in_funnel(self, outputs: "tf.Tensor", earlier: "tf.Tensor", earlier_prior: float) -> "tf.Tensor":
        import tensorflow as tf

        return outputs - tf.nn.softplus(-earlier) + math.log1p(math.exp(-earlier_prior))

    def metrics(self, rows: Observations, prediction: str, constant: float) -> dict[str, Metric]:
        label, predicted = rows["label"], rows[prediction]
        baseline = math.exp(self.prior[0]) * rows["exposure"] if self.exposure else constant
        loss = Metric(f"{self.task.capitalize()} deviance", self._measured(label, predicted + _TINY))
        return {
            **with_baseline("deviance", loss, self._measured(label, baseline)),
            "rmse": Metric("RMSE", (predicted - label) ** 2, root=True),
            **of_means(predicted, label, "positive"),
        }

    def support(self, rows: Observations) -> dict[str, Term]:
        return {"rows above zero": rows["label"] > 0}

    def _deviance(self, y: "tf.Tensor", log_mean: "tf.Tensor") -> "tf.Tensor":
        import tensorflow as tf

        a, b = 1 - self.power, 2 - self.power
        return 2 * (y**b / (a * b) - y * tf.exp(a * log_mean) / a + tf.exp(b * log_mean) / b)

    def _measured(self, y: np.ndarray, mean: Term) -> np.ndarray:
        a, b = 1 - self.power, 2 - self.power
        return 2 * (y**b / (a * b) - y * mean**a / a + mean**b / b)


class Poisson(Tweedie):
    """Predicts the mean of a count, as the limit of `Tweedie` at p = 1.

        loss = 2·(y·log(y / μ) − y + μ)

    Example:
        [label]
        column = "claims"
        task = "regression"
        loss = "poisson"
        exposure = "years"

    Nelder and Wedderburn, "Generalized Linear Models", 1972.
    """

    task: str = "poisson"

    def _deviance(self, y: "tf.Tensor", log_mean: "tf.Tensor") -> "tf.Tensor":
        import tensorflow as tf

        return 2 * (y * (tf.math.log(y + _TINY) - log_mean - 1) + tf.exp(log_mean))

    def _measured(self, y: np.ndarray, mean: Term) -> np.ndarray:
        return 2 * (y * (np.log((y + _TINY) / mean) - 1) + mean)
