"""What every task says about itself."""

import sys
from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa

from sparkwide.config import Label
from sparkwide.storage.manifests import Record
from sparkwide.tasks.metric import Metric

if TYPE_CHECKING:
    import tensorflow as tf

    from sparkwide.values.column import Column


Link = Literal["identity", "logit", "log"]


class LabelTotals(NamedTuple):
    """Of the training rows."""

    mean: float
    deviation: float
    """The mean and the deviation are both weighted."""
    negatives_kept: float
    """The share of negatives that sampling has left."""
    exposure: float = 1.0
    """Its weighted mean."""
    sample: tuple[np.ndarray, np.ndarray] = (np.empty(0), np.empty(0))
    """Some labels, and their weights."""


class Target(Record):
    """A label as the model sees it. The network's outputs are the difference from `prior`.

    TensorFlow is imported by the methods that use it, because the driver reads this class too.
    """

    LOSS: ClassVar[str]
    """The metric by which models are compared."""
    LEARNING_CURVE: ClassVar[str]
    """What `loss` measures, for an axis."""
    OUTPUT: ClassVar[str]
    """What a weight adds to, in words."""
    RANKS: ClassVar[bool] = False
    """Whether the prediction is one probability, and so has an AUC. Beside predictions P, `metrics` may then use

    - P_rate, the weighted share of positives among all the rows;
    - P_placement, the share of the other class that lies on the right side of this row, where a tie counts half;
    - P_precision, this row's part in average precision.
    """
    READS_NUMBERS: ClassVar[bool] = False
    COUNTS_CLASSES: ClassVar[bool] = False
    """Whether labels must be counted, for `with_classes`, before they can be stored."""

    LISTWISE: ClassVar[bool] = False
    """Whether a group's rows are judged together. `metrics` then speak of groups, with the columns of `of_groups`."""
    LINK: ClassVar[Link] = "identity"
    """Takes the label's mean to the scale of the outputs."""

    task: str
    column: str = ""
    suffix: str = ""
    """Tells a later label's columns from the first's, in the encoded Parquet and in Spark."""
    given: str | None = None
    """The `column` of the label before it in a funnel."""
    exposure: str | None = None
    """The name of the feature that holds it."""
    classes: tuple[str, ...] = ()
    prior: tuple[float, ...] = ()
    """The logit, the log-probability of each class, or the mean."""
    deviation: float = 1.0

    @classmethod
    def of(cls, settings: Label, place: int) -> Self:
        """A field named as a key of `[label]` gets its value."""
        keys = settings.model_dump(include=set(cls.model_fields), exclude_none=True)
        exposure = settings.exposure and f"{settings.exposure}:exposure"
        return cls(**keys | {"task": settings.objective, "suffix": f"_{place}" if place else "", "exposure": exposure})

    @property
    def stored(self) -> str:
        return f"label{self.suffix}"

    @property
    def stored_weight(self) -> str:
        """0 where the label is missing."""
        return f"weight{self.suffix}"

    @property
    def outputs(self) -> int:
        return len(self.classes) or 1

    @property
    def whole_classes(self) -> bool:
        return all(
            name.removeprefix("-").isdecimal() and len(name) < 19 and str(int(name)) == name for name in self.classes
        )

    @abstractmethod
    def read(self, column: "Column", settings: Label) -> pa.Array:
        """Each row's label as a double, or as its class's text. A row with no valid label is flagged."""

    def conventions(self, column: "Column", settings: Label) -> set[str]:
        """The values with which these rows say no. A label that has several of them in all is ambiguous."""
        return set()

    def encode(self, labels: pa.Array) -> pa.Array:
        """What `read` gave, as it is stored."""
        return labels.cast(pa.float32(), safe=False).fill_null(0)

    def averaged(self, labels: np.ndarray) -> np.ndarray:
        """[rows, n] for stored labels: what `encoding = "target"` takes the means of."""
        return labels[:, None]

    def with_classes(self, weights: dict[str, float]) -> Self:
        """`weights` has every class, with its weight in the training rows."""
        return self

    @abstractmethod
    def mean(self, totals: LabelTotals, settings: Label) -> float | None:
        """The best constant prediction, if that is one number. Refuses labels that leave nothing to learn."""

    @abstractmethod
    def with_prior(self, totals: LabelTotals, settings: Label) -> Self:
        """Fitted to its first training rows."""

    @abstractmethod
    def loss(self, outputs: "tf.Tensor", labels: "tf.Tensor", groups: "tf.Tensor" = None) -> "tf.Tensor":
        """[rows, outputs] and [rows] → [rows]. `groups` numbers each row's group, from 0 to the number of rows."""

    def logits(self, outputs: "tf.Tensor") -> "tf.Tensor":
        """[rows, outputs] → the same on the scale of `OUTPUT`."""
        return outputs * self.deviation + self.prior

    def predict(self, outputs: "tf.Tensor") -> "tf.Tensor":
        """[rows, outputs] → [rows, outputs]"""
        return self.logits(outputs)

    def refined(self, predictions: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """Gives the predictions again from their logits in float64, for a task where float32 would lose their order."""
        return predictions

    def in_funnel(self, outputs: "tf.Tensor", earlier: "tf.Tensor", earlier_prior: float) -> "tf.Tensor":
        """From outputs for the rows that pass the step before, whose logit is `earlier`, to those for all rows."""
        raise NotImplementedError

    def effects(self, weights: np.ndarray) -> np.ndarray:
        """What a linear model's [rows, outputs] weights add to `OUTPUT`."""
        return weights * self.deviation

    def label_scale(self, mean: float) -> float:
        """What a change of the mean label is measured against."""
        return abs(mean)

    def label_error(self, mean: float, rows: float) -> float:
        """The standard error of the mean of so many labels, where that can matter beside `label_scale`."""
        return 0.0

    @abstractmethod
    def mean_loss(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray, groups: Any = None) -> float:
        """The metric `LOSS` of [rows, outputs] predictions."""

    @abstractmethod
    def metrics(self, prediction: str, constant: float | None) -> dict[str, Metric]:
        """Of `label` and the column `prediction`, in the order in which they are shown, and `LOSS` first.

        The baseline always predicts `constant`, which is what `mean` gave.
        """

    def of_groups(self, predictions: Sequence[str]) -> dict[str, str]:
        """For a `LISTWISE` task: Spark SQL that sums a group's rows up, by the name of its result."""
        raise NotImplementedError

    @property
    def gain(self) -> str | None:
        """What a row is worth at the top of a list, in Spark SQL. None if the predictions have no order."""
        return "greatest(label, 0D)"

    def support(self) -> dict[str, str]:
        """The kinds of row that it takes some of to judge a model, each with its condition in Spark SQL."""
        return {"rows": "true"}


def surprise(probability: str) -> str:
    """A row's log loss in Spark SQL, from the probability that it gave the truth."""
    return f"-log(greatest({probability}, {sys.float_info.epsilon}))"


def mean_surprise(probabilities: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average(-np.log(np.maximum(probabilities, sys.float_info.epsilon)), weights=weights))


def weighted_quantile(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))


def linked(link: Link, means: np.ndarray) -> np.ndarray:
    if link == "identity":
        return means
    return np.log(np.maximum(means, 1e-30) / (np.maximum(1 - means, 1e-30) if link == "logit" else 1))
