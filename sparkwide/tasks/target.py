"""Defines `Target`, the contract that every task fulfils, and the helpers that tasks share."""

import sys
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa

from sparkwide.config import Label
from sparkwide.storage.manifests import Record
from sparkwide.tasks.batching import Batching
from sparkwide.tasks.delays import Delays
from sparkwide.tasks.metric import Metric, Observations, Term

if TYPE_CHECKING:
    import tensorflow as tf

    from sparkwide.values.column import Column


Link = Literal["identity", "logit", "log"]


class LabelTotals(NamedTuple):
    """The statistics of one label over the training rows."""

    mean: float
    deviation: float
    """The standard deviation. Both it and the mean are weighted."""
    negatives_kept: float
    """The share of negatives that sampling has left."""
    exposure: float = 1.0
    """The weighted mean of the exposure."""
    sample: tuple[np.ndarray, np.ndarray] = (np.empty(0), np.empty(0))
    """A sample of the labels, and their weights."""


class Target(Record):
    """The contract of a task, which says how a label is read, learned, predicted and measured.

    The network's outputs are the difference from `prior`, so outputs of zero predict the baseline. The shapes are:

        read(column)             → [rows], in Arrow
        loss(outputs, labels)    [rows, outputs] and [rows] → [rows], in TensorFlow
        predict(outputs)         [rows, outputs] → [rows, outputs], in TensorFlow
        metrics(rows)            → a term for each row, in NumPy

    There is one output, or one for each class. A subclass sets `LOSS`, `LEARNING_CURVE` and `OUTPUT`, and defines the
    abstract methods. This one learns a number by its absolute error:

        class Absolute(Target):
            LOSS, LEARNING_CURVE, OUTPUT, READS_NUMBERS = "mae", "absolute error", "the prediction", True

            def read(self, column, settings):
                return read_amounts(column, settings, signed=True)

            def mean(self, totals, settings):
                return totals.mean

            def with_prior(self, totals, settings):
                return self.changed(prior=(weighted_quantile(*totals.sample, 0.5),))

            def loss(self, outputs, labels, groups=None):
                return abs(self.logits(outputs)[:, 0] - labels)

            def metrics(self, rows, prediction, constant):
                mae = Metric("MAE", abs(rows[prediction] - rows["label"]))
                return with_baseline("mae", mae, abs(self.prior[0] - rows["label"]))

    To use a task in a job, list it in `TASKS` and add its name to `config.Label`. Import TensorFlow only inside the
    methods that use it, because the driver loads these classes too.
    """

    LOSS: ClassVar[str]
    """The name of the metric by which models are compared."""
    LEARNING_CURVE: ClassVar[str]
    """What `loss` measures, in words for the axis of the learning curve."""
    OUTPUT: ClassVar[str]
    """What a linear model's weight adds to, in words for the report, such as "the log-odds"."""
    BASELINE: ClassVar[str] = "the constant baseline"
    """What the metrics that start with `baseline_` measure, in words for messages and the report."""
    RANKS: ClassVar[bool] = False
    """Whether the prediction is one probability, and so has an AUC.

    Beside a column of predictions P, `metrics` may then use these columns:

    - P_rate, the weighted share of positives among all the rows;
    - P_placement, the share of the other class that is ranked correctly against this row, where a tie counts half;
    - P_precision, this row's part in average precision.
    """
    RECOMMENDS: ClassVar[bool] = False
    """Whether the model chooses items from a catalogue, and so is judged and scored by a list for each user."""
    READS_NUMBERS: ClassVar[bool] = False
    """Whether the label's column is parsed as numbers."""
    COUNTS_CLASSES: ClassVar[bool] = False
    """Whether labels must be counted, for `with_classes`, before they can be stored."""

    BATCHING: ClassVar[type[Batching]] = Batching
    """Says which rows must stay together, because the loss couples them."""
    LINK: ClassVar[Link] = "identity"
    """The link function, which maps the label's mean to the scale of the outputs."""

    task: str
    column: str = ""
    suffix: str = ""
    """The suffix that tells a later label's columns from the first label's, in the encoded Parquet and in Spark."""
    given: str | None = None
    """The `column` of the label that comes before this one in a funnel, as a click comes before a purchase."""
    exposure: str | None = None
    """The name of the feature that holds the exposure, if the label has one."""
    time: str | None = None
    """The column that says when a late label became known."""
    delays: Delays | None = None
    """How long late labels take to come."""
    classes: tuple[str, ...] = ()
    prior: tuple[float, ...] = ()
    """The baseline that outputs are added to, such as the mean, its logit, or the log-probability of each class."""
    deviation: float = 1.0
    """The factor by which outputs are multiplied before `prior` is added."""

    @classmethod
    def of(cls, settings: Label, place: int) -> Self:
        """Returns the target for the label at index `place`. A field named like a key of `[label]` gets its value."""
        keys = settings.model_dump(include=set(cls.model_fields), exclude_none=True)
        exposure = settings.exposure and f"{settings.exposure}:exposure"
        return cls(**keys | {"task": settings.objective, "suffix": f"_{place}" if place else "", "exposure": exposure})

    @property
    def stored(self) -> str:
        """The name of the label's column in the encoded data."""
        return f"label{self.suffix}"

    @property
    def stored_weight(self) -> str:
        """The name of the encoded column of the label's weights, which are 0 where the label is missing."""
        return f"weight{self.suffix}"

    @property
    def stored_maturity(self) -> tuple[str, ...]:
        """The names of the encoded columns that hold the two shares of `Maturity`, if the label comes late."""
        return (f"due{self.suffix}", f"outstanding{self.suffix}") if self.time else ()

    @property
    def outputs(self) -> int:
        return len(self.classes) or 1

    @property
    def whole_classes(self) -> bool:
        """Whether the name of every class is a plainly written integer that fits in 64 bits."""
        return all(
            name.removeprefix("-").isdecimal() and len(name) < 19 and str(int(name)) == name for name in self.classes
        )

    @abstractmethod
    def read(self, column: "Column", settings: Label) -> pa.Array:
        """Returns each row's label as a double, or as its class's text, and flags the rows with no valid label."""

    def conventions(self, column: "Column", settings: Label) -> set[str]:
        """Returns the values that mean "no" in these rows. A label that has several over all rows is ambiguous."""
        return set()

    def encode(self, labels: pa.Array) -> pa.Array:
        """Converts the labels that `read` returned to the form in which they are stored."""
        return labels.cast(pa.float32(), safe=False).fill_null(0)

    def averaged(self, labels: np.ndarray) -> np.ndarray:
        """Returns the [rows, n] values that `encoding = "target"` takes the means of, given the stored labels."""
        return labels[:, None]

    def with_classes(self, weights: dict[str, float]) -> Self:
        """Returns the target with its classes. `weights` maps every class to its weight in the training rows."""
        return self

    @abstractmethod
    def mean(self, totals: LabelTotals, settings: Label) -> float | None:
        """Returns the label's mean, or None if that is not one number. Refuses labels that leave nothing to learn."""

    @abstractmethod
    def with_prior(self, totals: LabelTotals, settings: Label) -> Self:
        """Returns the target with `prior` fitted to the training rows. A warm start keeps the earlier prior instead."""

    @abstractmethod
    def loss(self, outputs: "tf.Tensor", labels: "tf.Tensor", groups: "tf.Tensor" = None) -> "tf.Tensor":
        """Returns each row's loss as [rows], from outputs of [rows, outputs] and labels of [rows].

        If the task batches rows in groups, `groups` gives the number of each row's group, from 0 to the number of rows.
        """

    def validated(self, losses: "tf.Tensor") -> "tf.Tensor":
        """Converts each row's loss into the figure whose mean over the validation rows chooses the model."""
        return losses

    def logits(self, outputs: "tf.Tensor") -> "tf.Tensor":
        """Converts the network's [rows, outputs] to the scale of `OUTPUT`, in the same shape."""
        return outputs * self.deviation + self.prior

    def predict(self, outputs: "tf.Tensor") -> "tf.Tensor":
        """Converts the network's [rows, outputs] to predictions of the same shape."""
        return self.logits(outputs)

    def refined(self, predictions: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """Recomputes the predictions from their logits in float64, for a task where float32 would lose their order."""
        return predictions

    def in_funnel(self, outputs: "tf.Tensor", earlier: "tf.Tensor", earlier_prior: float) -> "tf.Tensor":
        """Converts outputs for the rows that pass the funnel's previous step into outputs for all rows.

        `earlier` is the logit of passing that step.
        """
        raise NotImplementedError

    def observed(self, outputs: "tf.Tensor", labels: Mapping[str, "tf.Tensor"]) -> "tf.Tensor":
        """Converts outputs for the final label into outputs for the label as it is known so far.

        `labels` is `Batch.labels`. Only a task that takes `label.time` changes anything.
        """
        return outputs

    def effects(self, weights: np.ndarray) -> np.ndarray:
        """Returns what a linear model's [rows, outputs] weights add to `OUTPUT`."""
        return weights * self.deviation

    def label_scale(self, mean: float) -> float:
        """Returns the scale against which the gate measures a change of the mean label."""
        return abs(mean)

    @abstractmethod
    def metrics(self, rows: Observations, prediction: str, constant: float) -> dict[str, Metric]:
        """Returns the metrics of the columns `label` and `prediction`, in display order and with `LOSS` first.

        `constant` is what `mean` returned, or NaN. A task that predicts the mean uses it as its baseline's prediction.
        """

    def cut_at(self, k: int) -> Self:
        """Returns the target for metrics of the first k items of each list, if its own `metrics` have such a cut."""
        return self

    def of_groups(self, predictions: Sequence[str]) -> dict[str, str]:
        """Returns Spark SQL that aggregates a group's rows into one, by column, if `metrics` apply to whole groups."""
        return {}

    @property
    def gain(self) -> str | None:
        """The Spark SQL for what a row is worth at the top of a ranked list, or None if predictions have no order."""
        return "greatest(label, 0D)"

    def support(self, rows: Observations) -> dict[str, Term]:
        """Returns the kinds of row that are needed to judge a model, each with a mask of the rows of that kind."""
        return {"rows": True}


def surprise(probability: np.ndarray) -> np.ndarray:
    """Returns each row's log loss, given the probability that the model gave to the true label."""
    return -np.log(np.maximum(probability, sys.float_info.epsilon))


def weighted_quantile(values: np.ndarray, weights: np.ndarray, share: float) -> float:
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))


def linked(link: Link, means: np.ndarray) -> np.ndarray:
    """Applies a link function to mean labels, which puts them on the scale of the outputs."""
    if link == "identity":
        return means
    return np.log(np.maximum(means, 1e-30) / (np.maximum(1 - means, 1e-30) if link == "logit" else 1))
