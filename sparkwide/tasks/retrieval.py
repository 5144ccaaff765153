"""Defines retrieval, which learns from events alone which items of a whole catalogue each user takes next."""

from typing import TYPE_CHECKING, Self

import pyarrow as pa

from sparkwide.config import Label
from sparkwide.tasks.metric import Metric, Observations, Term
from sparkwide.tasks.target import LabelTotals, Target

if TYPE_CHECKING:
    import tensorflow as tf

    from sparkwide.values.column import Column

BASELINES = {"popular": "the most popular items", "own": "the user’s own items"}
"""The lists that a model is measured beside, by the name of their column."""
_SMALLEST = 1e-6  # A list that finds nothing must still have a finite loss.


class Retrieval(Target):
    """Learns by a sampled softmax. In training, outputs of [rows, 1 + n] hold the event's item and n sampled ones.

        loss = −log softmax(outputs)[0]

    A user's list is judged against the items that the user went on to take. Its prediction is a struct of the list's
    `ndcg` and `recall`. Models are compared by 1 / NDCG, because the gate's tolerance is a share of the loss.

    Example:
        [history]
        user = "user"
        item = "item"
        time = "time"

        [label]
        task = "retrieval"

    Yi et al., "Sampling-Bias-Corrected Neural Modeling for Large Corpus Item Recommendations", 2019.
    """

    LOSS, LEARNING_CURVE, OUTPUT, RECOMMENDS = "inverse_ndcg", "loss among sampled items", "the score", True
    BASELINE = "the popular list"

    task: str = "retrieval"
    k: int = 10

    def read(self, column: "Column", settings: Label) -> pa.Array:
        return column.numbers()

    def mean(self, totals: LabelTotals, settings: Label) -> None:
        return None

    def with_prior(self, totals: LabelTotals, settings: Label) -> Self:
        return self.changed(prior=(0.0,))

    def loss(self, outputs: "tf.Tensor", labels: "tf.Tensor", groups: "tf.Tensor" = None) -> "tf.Tensor":
        import tensorflow as tf

        return tf.reduce_logsumexp(outputs, axis=1) - outputs[:, 0]

    def validated(self, losses: "tf.Tensor") -> "tf.Tensor":
        """Returns 1 − 1 / log₂(1 + rank), where the exponential of the loss is a smooth estimate of the item's rank.

        The loss itself starts to rise while the top of the lists still improves, as the model grows too sure.
        """
        import tensorflow as tf

        return 1 - tf.math.log(2.0) / tf.math.softplus(losses)

    def cut_at(self, k: int) -> Self:
        return self.changed(k=k)

    def metrics(self, rows: Observations, prediction: str, constant: float) -> dict[str, Metric]:
        def inverse(title: str, column: str) -> Metric:
            return Metric(title, 1.0, over=rows[f"{column}.ndcg"] + _SMALLEST)

        loss, baseline = inverse("1 / NDCG", prediction), inverse("baseline 1 / NDCG", "popular")
        found = {self.LOSS: loss, f"baseline_{self.LOSS}": baseline, "relative_loss": loss.relative_to(baseline)}
        for name, title in (("ndcg", "NDCG"), ("recall", "recall")):
            found[f"{name}@{self.k}"] = Metric(f"{title}@{self.k}", rows[f"{prediction}.{name}"], scale="share")
            for column, whose in BASELINES.items():
                own = Metric(f"{title}@{self.k} of {whose}", rows[f"{column}.{name}"], scale="share")
                found[f"{column}_{name}@{self.k}"] = own
        return found

    @property
    def gain(self) -> None:
        return None

    def support(self, rows: Observations) -> dict[str, Term]:
        return {"users": True}
