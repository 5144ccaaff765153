"""Defines multiclass classification, whose label is one of several classes."""

from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.config import Label
from sparkwide.errors import DataError, JobError
from sparkwide.tasks.metric import Metric, Observations, Term, with_baseline
from sparkwide.tasks.target import LabelTotals, Target, surprise

if TYPE_CHECKING:
    import tensorflow as tf

    from sparkwide.values.column import Column

MAX_CLASSES = 1000
_AVERAGED_CLASSES = 8  # Target encoding uses only this many of the commonest classes.


class Multiclass(Target):
    """Predicts each class's probability, from outputs of [rows, classes]. A label is stored as its class's number.

        p = softmax(outputs + prior)
        loss = −log p[y]

    Example:
        [label]
        column = "plan"
        task = "multiclass"

    Bridle, "Probabilistic Interpretation of Feedforward Classification Network Outputs", 1990.
    """

    LOSS, LEARNING_CURVE, OUTPUT, COUNTS_CLASSES = "logloss", "log loss", "a class’s logit", True

    LINK = "log"

    task: str = "multiclass"

    def read(self, column: "Column", settings: Label) -> pa.Array:
        return column.label_texts()

    def encode(self, labels: pa.Array) -> pa.Array:
        return pc.index_in(labels, pa.array(self.classes, pa.string())).cast(pa.float32()).fill_null(0)

    def averaged(self, labels: np.ndarray) -> np.ndarray:
        return (labels[:, None] == np.argsort(self.prior, kind="stable")[-_AVERAGED_CLASSES:]).astype(np.float64)

    def with_classes(self, weights: dict[str, float]) -> Self:
        if len(weights) > MAX_CLASSES:
            raise JobError(
                f'The label has more than {MAX_CLASSES:,} classes. For a number, set label.task = "regression".'
            )
        if self.classes:
            if new := sorted(weights.keys() - set(self.classes)):
                raise JobError(f"The label has the new class {new[0]!r}, which a warm start cannot add. Start cold.")
            return self
        if len(weights) < 2:
            raise DataError("The label has one class only, so there is nothing to learn. Check label.column.")
        whole = self.changed(classes=tuple(weights)).whole_classes
        classes = tuple(sorted(weights, key=int) if whole else sorted(weights))
        shares = np.array([weights[name] for name in classes], np.float64) + 0.5
        return self.changed(classes=classes, prior=tuple(np.log(shares / shares.sum())))

    def mean(self, totals: LabelTotals, settings: Label) -> None:
        return None

    def with_prior(self, totals: LabelTotals, settings: Label) -> Self:
        return self

    def loss(self, outputs: "tf.Tensor", labels: "tf.Tensor", groups: "tf.Tensor" = None) -> "tf.Tensor":
        import tensorflow as tf

        truth = tf.one_hot(tf.cast(labels, tf.int32), self.outputs)
        return tf.nn.softmax_cross_entropy_with_logits(truth, outputs + self.prior)

    def predict(self, outputs: "tf.Tensor") -> "tf.Tensor":
        import tensorflow as tf

        return tf.nn.softmax(self.logits(outputs))

    def effects(self, weights: np.ndarray) -> np.ndarray:
        return weights - weights.mean(axis=1, keepdims=True)  # Adding the same to every class changes nothing.

    def metrics(self, rows: Observations, prediction: str, constant: float) -> dict[str, Metric]:
        label, predicted = rows["label"].astype(int), rows[prediction].reshape(-1, self.outputs)
        loss = Metric("log loss", surprise(predicted[np.arange(len(label)), label]))
        return {
            **with_baseline("logloss", loss, -np.take(self.prior, label)),
            "accuracy": Metric("accuracy", predicted.argmax(axis=1) == label, scale="share"),
        }

    @property
    def gain(self) -> None:
        return None

    def support(self, rows: Observations) -> dict[str, Term]:
        return {"rows outside the commonest class": rows["label"] != np.argmax(self.prior)}
