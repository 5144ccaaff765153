"""Defines the two-tower network, whose score is the product of a user's vector and an item's."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from sparkwide.encodings.spec import FeatureSpec
from sparkwide.errors import JobError
from sparkwide.models import randomness
from sparkwide.models.backend import tf
from sparkwide.models.inputs import Inputs
from sparkwide.models.layers.dense import dense
from sparkwide.models.layers.dropout import dropout
from sparkwide.models.networks.network import Network
from sparkwide.models.scope import Scope

_POSITIONS = 64  # Events that lie further back share the last position.
_ID_DROPOUT = 0.1
_NEVER = -1e9


@dataclass(frozen=True)
class TwoTower(Network):
    """Each side adds up its embeddings, and an earlier event's are scaled by a learned vector for its position.

        v = Σ the item's embeddings                     [rows, width]
        x = Σ pⱼ ⊙ hⱼ + Σ the context's embeddings       [rows, width], where j counts back from the newest event
        u = x + W₂·relu(W₁·x)
        score = cos(u, v) / temperature

    In training, a batch starts with n rows of sampled items, and the outputs are [rows, 1 + n]. An item that has
    attributes sometimes goes without its id, so that the attributes alone can place a new item.

    Example:
        history = { user = "user", item = "item", time = "time" }
        label = { task = "retrieval" }
        model = { type = "two_tower", embedding_dim = 64 }

    Yang et al., "Mixed Negative Sampling for Learning Two-tower Neural Networks in Recommendations", 2020.
    """

    NAMES_INPUTS, POOLING = False, "mean"

    dropout: float
    temperature: float

    def check(self, widths: Collection[int]) -> None:
        if len(widths) != 1:
            raise JobError("two_tower adds embeddings up, so they must all have one embedding_dim.")

    def histories(self, embedded: Sequence[FeatureSpec]) -> tuple[tuple[str, ...], ...]:
        return tuple((f.name,) for f in embedded if f.is_bag and not f.of_item and f.columns[0].endswith("_history"))

    def outputs(self, scope: Scope, inputs: Inputs) -> tf.Tensor:
        batch, count = inputs.batch, _sampled_rows(inputs)
        vectors = self.vectors(scope, inputs)
        users, items = vectors["user"], vectors["item"]
        taken = tf.reduce_sum(users * items[count:], axis=1, keepdims=True)
        if not count:
            return taken
        # Each sampled item stands for as many as its chance to be drawn says, and the event's own item is no rival.
        others = tf.matmul(users, items[:count], transpose_b=True) - batch.sampled
        ids = [batch.sampled_items[count:, None], batch.sampled_items[:count]]
        return tf.concat([taken, tf.where(tf.equal(*ids), _NEVER, others)], axis=1)

    def vectors(self, scope: Scope, inputs: Inputs) -> dict[str, tf.Tensor]:
        return {
            "user": self._user(scope / "user", inputs) / self.temperature,
            "item": self._item(scope / "item", inputs),
        }

    def _user(self, scope: Scope, inputs: Inputs) -> tf.Tensor:
        histories, parts = [names[0] for names in inputs.layout.histories if names], []
        for index, name in enumerate(histories):
            events, bags = inputs.history((name,))
            start = (1 + np.arange(_POSITIONS)[:, None]) ** -0.5
            positions = scope.weight(f"positions{index}", [_POSITIONS, events.shape[-1]], lambda _, x=start: x)  # type: ignore[misc]
            parts.append(bags.sum(events * tf.gather(positions, tf.minimum(bags.from_the_end(), _POSITIONS - 1))))
        x = tf.add_n([*parts, *_parts(scope, inputs, of_item=False, without=histories)])[_sampled_rows(inputs) :]
        # The bias is all that a user with no history has.
        x += scope.weight("bias", [x.shape[1]], lambda random: random.normal(0, scope.init_scale, x.shape[1]))
        x = dropout(scope, x, self.dropout)
        hidden = tf.nn.relu(dense(scope / "hidden", [x], x.shape[1]))
        return _unit(x + hidden @ scope.weight("residual", [x.shape[1]] * 2))

    def _item(self, scope: Scope, inputs: Inputs) -> tf.Tensor:
        own, *attributes = _parts(scope, inputs, of_item=True)
        if scope.training and attributes:
            count = _sampled_rows(inputs)
            rows = tf.range(own.shape[0])
            rows = tf.where(rows < count, rows, rows + scope.training.first_row)  # Replicas share the sampled rows.
            draws = randomness.uniform(randomness.key_of(scope.seed, scope.path), rows, 1, scope.training.step)
            own *= tf.cast(draws >= _ID_DROPOUT, own.dtype)
        return _unit(tf.add_n([own, *attributes]))


def _parts(scope: Scope, inputs: Inputs, *, of_item: bool, without: Collection[str] = ()) -> list[tf.Tensor]:
    """Returns one side's embeddings, and its numbers projected to their width. The item's id comes first."""
    features = [f for f in inputs.encoder.features if f.of_item == of_item and f.name not in without]
    features.sort(key=lambda f: f is not inputs.encoder.item_feature)
    parts = [inputs.embedding(f.name) for f in features if f.has_ids]
    if numbers := inputs.numbers_of([f.name for f in features if not f.has_ids]):
        width = inputs.layout.tables[0].dim
        parts.append(scope.init_scale * dense(scope / "numbers", numbers, width, bias=False) * width**0.5)
    return parts


def _sampled_rows(inputs: Inputs) -> int:
    return 0 if inputs.batch.sampled is None else int(inputs.batch.sampled.shape[0])


def _unit(x: tf.Tensor) -> tf.Tensor:
    x = tf.cast(x, tf.float32)
    return x * tf.math.rsqrt(tf.reduce_sum(x * x, axis=1, keepdims=True) + 1e-12)
