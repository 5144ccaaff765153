"""Lets a task describe a metric, so that it can be computed together with its confidence interval."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

Observations = Mapping[str, np.ndarray]
"""A batch of held-out rows, as columns of float64. A field of a struct is named `column.field`."""
Term = np.ndarray | float
"""A number for each row of a batch, or one for all of them."""


def no_observations() -> Observations:
    """Returns a batch with no rows, for learning which metrics a task has. It gains each column that is asked for."""
    return defaultdict(lambda: np.empty(0))


@dataclass(frozen=True)
class Metric:
    """A metric of the form Σ weight·term / Σ weight·over, with its terms for one batch of rows.

    With the default `over`, it is the weighted mean of `term`.
    """

    title: str
    """The metric's name as it is written inside a sentence."""
    term: Term
    over: Term = 1.0
    scale: Literal["share", "positive", "real"] = "positive"
    """The range of the metric's values, within which its interval stays. A share lies between 0 and 1."""
    root: bool = False
    """Whether the metric is the square root of the ratio, as with RMSE."""
    of_pairs: bool = False
    """Whether it is a mean over pairs of rows, and `term` is a row's mean over its partners, as with AUC."""

    def relative_to(self, other: "Metric") -> "Metric":
        """Returns this metric divided by another over the same rows, where both are means or both are inverse means."""
        if np.ndim(self.over):
            return replace(self, title=f"relative {self.title}", term=other.over)
        return replace(self, title=f"relative {self.title}", over=other.term)

    def minus(self, other: "Metric") -> "Metric":
        """Returns this metric minus another that has the same `over`."""
        return replace(self, title=f"{self.title} difference", term=self.term - other.term, scale="real")


def with_baseline(name: str, loss: Metric, baseline_term: Term) -> dict[str, Metric]:
    """Returns the metrics of a task's loss, of the constant baseline's loss, and of their ratio."""
    baseline = replace(loss, title=f"baseline {loss.title}", term=baseline_term)
    return {name: loss, f"baseline_{name}": baseline, "relative_loss": loss.relative_to(baseline)}


def of_means(
    predicted: np.ndarray, label: np.ndarray, labels: Literal["share", "positive", "real"]
) -> dict[str, Metric]:
    """Returns the metrics that compare the mean prediction with the mean label, for a task that predicts a mean."""
    scale: Literal["positive", "real"] = "real" if labels == "real" else "positive"
    return {
        "calibration": Metric("calibration", predicted, over=label, scale=scale),
        "mean_label": Metric("mean label", label, scale=labels),
        "mean_prediction": Metric("mean prediction", predicted, scale=scale),
        "mean_error": Metric("mean error", predicted - label, scale="real"),
    }
