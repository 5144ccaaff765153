"""Defines binary classification, whose label is yes or no."""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.config import Label
from sparkwide.errors import DataError
from sparkwide.tasks.metric import Metric, Observations, Term, of_means, with_baseline
from sparkwide.tasks.target import LabelTotals, Target, surprise
from sparkwide.values.numbers import NUMBER
from sparkwide.values.text import literal_text

if TYPE_CHECKING:
    import tensorflow as tf

    from sparkwide.values.column import Column


class Binary(Target):
    """Predicts the probability of a yes, from outputs of [rows, 1].

        p = sigmoid(output + prior)
        loss = −y·log p − (1 − y)·log(1 − p)

    Example:
        [label]
        column = "click"

    Cox, "The Regression Analysis of Binary Sequences", 1958.
    """

    LOSS, LEARNING_CURVE, OUTPUT, LINK, RANKS = "logloss", "log loss", "the log-odds", "logit", True

    task: str = "binary"

    def read(self, column: "Column", settings: Label) -> pa.Array:
        texts = pc.utf8_lower(column.label_texts())
        if settings.positive:
            yes = _among(texts, settings.positive)
            no = _among(texts, settings.negative) if settings.negative else texts.is_valid()
            rule = "the label, which must be one of label.positive and label.negative"
        else:
            spellings = texts.unique()
            numerals = spellings.filter(pc.match_substring_regex(spellings, NUMBER)).to_pylist()
            yes = _among(texts, ["true", *(text for text in numerals if float(text) == 1)])
            no = _among(texts, ["false", *(text for text in numerals if float(text) in (0, -1))])
            rule = "the label, which must be 0/1, -1/+1 or true/false unless label.positive or label.task is set"
        column.flag(pc.invert(pc.or_(yes, no)), rule)
        return yes.cast(pa.float64())

    def conventions(self, column: "Column", settings: Label) -> set[str]:
        if settings.positive:
            return set()
        texts = pc.utf8_lower(column.label_texts().drop_null().unique())
        numerals = {float(text) for text in texts.filter(pc.match_substring_regex(texts, NUMBER)).to_pylist()}
        return {f"{value:g}" for value in numerals & {0, -1}} | ({"0"} if "false" in texts.to_pylist() else set())

    def mean(self, totals: LabelTotals, settings: Label) -> float:
        if not 0 < (rate := totals.mean) < 1:
            advice = "Check label.positive" if settings.positive else "Check the label and [split]"
            which = "positive" if rate else "negative"
            raise DataError(f"{settings.column!r} has one class only in training: all {which}. {advice}.")
        return rate / (rate + (1 - rate) / totals.negatives_kept)

    def with_prior(self, totals: LabelTotals, settings: Label) -> Self:
        rate = self.mean(totals, settings)
        return self.changed(prior=(math.log(rate / (1 - rate)),))

    def loss(self, outputs: "tf.Tensor", labels: "tf.Tensor", groups: "tf.Tensor" = None) -> "tf.Tensor":
        import tensorflow as tf

        return tf.nn.sigmoid_cross_entropy_with_logits(labels, outputs[:, 0] + self.prior[0])

    def predict(self, outputs: "tf.Tensor") -> "tf.Tensor":
        import tensorflow as tf

        # ONNX Runtime's sigmoid is imprecise for probabilities near zero.
        return 1 / (1 + tf.exp(-self.logits(outputs)))

    def refined(self, predictions: np.ndarray, logits: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -logits))

    def in_funnel(self, outputs: "tf.Tensor", earlier: "tf.Tensor", earlier_prior: float) -> "tf.Tensor":
        """Returns the outputs for the probability of passing both the previous step, σ(u), and this one, σ(v).

        The logit of σ(u)·σ(v) is −log(e⁻ᵘ + e⁻ᵛ + e⁻ᵘ⁻ᵛ), which is never above u.
        Ma et al., "Entire Space Multi-Task Model", 2018.
        """
        import tensorflow as tf

        share = min((1 + math.exp(-earlier_prior)) / (1 + math.exp(-self.prior[0])), 0.99)
        own = outputs + math.log(share / (1 - share))
        return -tf.reduce_logsumexp(-tf.concat([earlier, own, earlier + own], 1), 1, keepdims=True) - self.prior

    def observed(self, outputs: "tf.Tensor", labels: Mapping[str, "tf.Tensor"]) -> "tf.Tensor":
        """Returns the outputs for the probability that a label has come since the row was last learned.

        For a final probability σ(z), the logit of that is log(due) − log(e⁻ᶻ + outstanding).
        Chapelle, "Modeling Delayed Feedback in Display Advertising", 2014.
        """
        import tensorflow as tf

        if not self.time:
            return outputs
        due, outstanding = (tf.math.log(tf.maximum(labels[name], 1e-30))[:, None] for name in self.stored_maturity)
        return due - tf.reduce_logsumexp(tf.concat([-self.logits(outputs), outstanding], 1), 1, True) - self.prior

    def metrics(self, rows: Observations, prediction: str, constant: float) -> dict[str, Metric]:
        label, predicted = rows["label"], rows[prediction]

        def truth(yes: Term) -> np.ndarray:
            return np.where(label == 1, yes, 1 - yes)

        loss, own_class = surprise(truth(predicted)), truth(rows[f"{prediction}_rate"])
        placement = rows[f"{prediction}_placement"] / own_class
        baseline = constant * rows["due"] if self.time else constant
        return {
            **with_baseline("logloss", Metric("log loss", loss), surprise(truth(baseline))),
            "normalized_entropy": Metric("normalized entropy", loss, over=surprise(own_class)),
            "auc": Metric("AUC", placement, over=1 / own_class, scale="share", of_pairs=True),
            "pr_auc": Metric("PR AUC", rows[f"{prediction}_precision"], over=label, scale="share"),
            **of_means(predicted, label, "share"),
            "accuracy": Metric("accuracy", (predicted >= 0.5) == (label == 1), scale="share"),
        }

    def support(self, rows: Observations) -> dict[str, Term]:
        return {"positives": rows["label"] == 1, "negatives": rows["label"] == 0}


def _among(texts: pa.Array, values: Iterable[str]) -> pa.Array:
    return pc.is_in(texts, pa.array([(literal_text(value.strip()) or "").lower() for value in values], pa.string()))
