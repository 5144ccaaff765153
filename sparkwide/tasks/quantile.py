"""Defines quantile regression, which predicts the value below which a given share of the labels lie."""

from typing import TYPE_CHECKING, Self

import numpy as np

from sparkwide.config import Label
from sparkwide.tasks.metric import Metric, Observations, Term, with_baseline
from sparkwide.tasks.regression import Regression
from sparkwide.tasks.target import LabelTotals, weighted_quantile

if TYPE_CHECKING:
    import tensorflow as tf


class Quantile(Regression):
    """Predicts the value that a share q of the labels lie below, from outputs of [rows, 1]. With e = y − ŷ:

        loss = max(q·e, (q − 1)·e)

    Example:
        [label]
        column = "minutes"
        task = "regression"
        loss = "quantile"
        quantile = 0.9

    Koenker and Bassett, "Regression Quantiles", 1978.
    """

    LOSS, LEARNING_CURVE = "pinball", "scaled pinball loss"

    task: str = "quantile"
    quantile: float = 0.5

    def with_prior(self, totals: LabelTotals, settings: Label) -> Self:
        return super().with_prior(totals, settings).changed(prior=(weighted_quantile(*totals.sample, self.quantile),))

    def loss(self, outputs: "tf.Tensor", labels: "tf.Tensor", groups: "tf.Tensor" = None) -> "tf.Tensor":
        import tensorflow as tf

        error = (labels - self.prior[0]) / self.deviation - outputs[:, 0]
        return tf.maximum(self.quantile * error, (self.quantile - 1) * error)

    def metrics(self, rows: Observations, prediction: str, constant: float) -> dict[str, Metric]:
        label = rows["label"]

        def cost(predicted: Term) -> np.ndarray:
            return (label - predicted) * (self.quantile - (label < predicted))

        return {
            **with_baseline("pinball", Metric("pinball loss", cost(rows[prediction])), cost(self.prior[0])),
            "coverage": Metric("coverage", label <= rows[prediction], scale="share"),
            "mae": super().metrics(rows, prediction, constant)["mae"],
        }
