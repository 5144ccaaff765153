"""How a task describes a metric, so that Spark can compute it together with its interval."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Metric:
    """Σ weight·term / Σ weight·over, where both are Spark SQL over one row. By default, a weighted mean."""

    title: str
    """As it is written inside a sentence."""
    term: str
    over: str = "1"
    scale: Literal["share", "positive", "real"] = "positive"
    """The values that it can take, which its interval keeps to. A share lies between 0 and 1."""
    root: bool = False
    """Whether the square root is taken."""
    of_pairs: bool = False
    """Whether it is a mean over pairs of rows, and `term` is a row's mean over its partners, as with AUC."""

    def relative_to(self, other: "Metric") -> "Metric":
        """This mean divided by another of the same rows."""
        return replace(self, title=f"relative {self.title}", over=other.term)

    def minus(self, other: "Metric") -> "Metric":
        """The difference from a metric that has the same `over`."""
        return replace(self, title=f"{self.title} difference", term=f"({self.term}) - ({other.term})", scale="real")


def with_baseline(name: str, loss: Metric, baseline_term: str) -> dict[str, Metric]:
    """A task's loss, that of the constant baseline, and the one divided by the other."""
    baseline = replace(loss, title=f"baseline {loss.title}", term=baseline_term)
    return {name: loss, f"baseline_{name}": baseline, "relative_loss": loss.relative_to(baseline)}


def of_means(prediction: str, labels: Literal["share", "positive", "real"]) -> dict[str, Metric]:
    """For a task that predicts the label's mean: whether it is right on the whole."""
    scale: Literal["positive", "real"] = "real" if labels == "real" else "positive"
    return {
        "calibration": Metric("calibration", prediction, over="label", scale=scale),
        "mean_label": Metric("mean label", "label", scale=labels),
        "mean_prediction": Metric("mean prediction", prediction, scale=scale),
        "mean_error": Metric("mean error", f"{prediction} - label", scale="real"),
    }
