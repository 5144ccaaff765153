"""Defines learning to rank, which orders the rows of a group, such as the results of a query."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.config import Label
from sparkwide.errors import DataError
from sparkwide.tasks.metric import Metric, with_baseline
from sparkwide.tasks.regression import read_amounts
from sparkwide.tasks.target import LabelTotals, Target

if TYPE_CHECKING:
    import tensorflow as tf

    from sparkwide.values.column import Column

_HIGHEST_GRADE = 30


class Ranking(Target):
    """Gives each row a score s, from outputs of [rows, 1], by which the rows of a group are ordered.

        g = 2^label − 1
        a group's loss = −Σ gᵢ · log softmax(s)ᵢ / Σ g

    That loss bounds the group's NDCG. A group with no relevant row teaches nothing.

    Example:
        [label]
        column = "relevance"
        task = "ranking"
        group = "query"

    Cao et al., "Learning to Rank: From Pairwise Approach to Listwise Approach", 2007.
    """

    LOSS, LEARNING_CURVE, OUTPUT = "listwise_loss", "listwise loss a row", "the score"
    READS_NUMBERS, LISTWISE = True, True

    task: str = "ranking"

    def read(self, column: "Column", settings: Label) -> pa.Array:
        grades = read_amounts(column, settings, signed=False)
        column.flag(pc.greater(grades, _HIGHEST_GRADE), f"the label, which must be a grade from 0 to {_HIGHEST_GRADE}")
        return grades

    def mean(self, totals: LabelTotals, settings: Label) -> float:
        if not totals.deviation:
            raise DataError(f"{settings.column!r} has one grade only in training. Check the label and [split].")
        return totals.mean

    def with_prior(self, totals: LabelTotals, settings: Label) -> Self:
        return self.changed(prior=(0.0,))

    def loss(self, outputs: "tf.Tensor", labels: "tf.Tensor", groups: "tf.Tensor" = None) -> "tf.Tensor":
        import tensorflow as tf

        def of_group(values: tf.Tensor, reduce: Any = tf.math.unsorted_segment_sum) -> tf.Tensor:
            return tf.gather(reduce(values, groups, groups.shape[0] + 1), groups)

        scores, gains = outputs[:, 0], 2**labels - 1
        scores -= of_group(tf.stop_gradient(scores), tf.math.unsorted_segment_max)
        return tf.math.divide_no_nan(gains, of_group(gains)) * (tf.math.log(of_group(tf.exp(scores))) - scores)

    def mean_loss(self, predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray, groups: Any = None) -> float:
        group, scores = np.unique(groups, return_inverse=True)[1], predictions[:, 0].astype(np.float64)
        gains = 2.0**labels - 1
        odds, gained, gain, weight, rows = (
            np.bincount(group, x) for x in (np.exp(scores), gains * scores, gains, weights, None)
        )
        losses, judged = np.log(odds) - gained / np.where(gain, gain, 1), weight / rows * (gain > 0)
        return float(losses @ judged / (judged.sum() or 1))

    def of_groups(self, predictions: Sequence[str]) -> dict[str, str]:
        gain = self.gain
        losses = {
            f"{x}_loss": f"log(sum(exp({x}))) - coalesce(try_divide(sum({gain} * {x}), sum({gain})), 0)"
            for x in predictions
        }
        return losses | {"weight": "if(max(label) > 0, avg(weight), 0)"}

    def metrics(self, prediction: str, constant: float | None) -> dict[str, Metric]:
        return with_baseline("listwise_loss", Metric("listwise loss", f"{prediction}_loss"), "log(rows)")

    @property
    def gain(self) -> str:
        return "(pow(2, label) - 1)"

    def support(self) -> dict[str, str]:
        return {"groups with a relevant row": "true"}
