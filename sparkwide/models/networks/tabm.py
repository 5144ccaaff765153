"""Defines TabM, an ensemble whose members share nearly all their weights."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from sparkwide.errors import JobError
from sparkwide.models.backend import optimization_barrier, tf
from sparkwide.models.inputs import Inputs
from sparkwide.models.layers.dense import dense
from sparkwide.models.layers.dropout import dropout
from sparkwide.models.networks.network import LayeredNetwork
from sparkwide.models.scope import Scope


@dataclass(frozen=True)
class TabM(LayeredNetwork):
    """Several multilayer perceptrons train side by side, each on its own loss, and their outputs are averaged.

        x₀ = W₀·[embeddings, numbers] + b       [rows, hidden[0]]
        x₁ = activation(sₘ ⊙ x₀ + b₁ₘ)          [rows, members, hidden[0]]
        xₖ = activation(Wₖ·xₖ₋₁ + bₖₘ)          [rows, members, hidden[k - 1]]
        outputₘ = Vₘ·xₙ + cₘ                    [rows, members, outputs]

    The members m share the tables and every W. They differ because each scale sₘ starts as random signs. The paper
    scales the inputs too. Scaling only after the first layer lets the members share the largest product.

    Example:
        [model]
        type = "tabm"
        members = 8

    Gorishniy et al., "TabM: Advancing Tabular Deep Learning with Parameter-Efficient Ensembling", 2025.
    """

    members: int

    def check(self, widths: Collection[int]) -> None:
        if self.normalizes or self.output == "softmax" or not self.hidden:
            raise JobError('type = "tabm" needs hidden layers, with no batch_norm, dice or softmax. Use type = "mlp".')

    def each_member(self, scope: Scope, inputs: Inputs) -> list[tf.Tensor]:
        x = self._spread(scope, dense(scope / "hidden0", inputs.side_by_side, self.hidden[0]))
        rates = self.dropout if isinstance(self.dropout, tuple) else [self.dropout] * len(self.hidden)
        for index, (width, rate) in enumerate(zip(self.hidden, rates, strict=True)):
            layer = scope / f"hidden{index}"
            if index:
                x = dense(layer, [tf.reshape(x, [-1, self.hidden[index - 1]])], width, bias=False)
            x = tf.reshape(x, [-1, self.members * width]) + layer.weight("member_bias", [self.members * width])
            x = dropout(layer, optimization_barrier(self.activate(layer, x)), rate)
        wide = self.wide(scope, inputs)
        outputs = self._heads(scope / "output", x, inputs.encoder.outputs)
        return [tf.add_n([tf.cast(own, tf.float32), *wide]) for own in tf.unstack(outputs)]

    def _spread(self, scope: Scope, x: tf.Tensor) -> tf.Tensor:
        """Maps [rows, width] to [rows, members, width]. The signs are fixed, so that weight decay cannot erase them."""
        shape = (self.members, x.shape[1])
        signs = scope.constant("signs", shape, lambda random: random.choice([-1.0, 1.0], shape))
        return x[:, None] * (signs * (1 + scope.weight("scales", shape)))

    def _heads(self, scope: Scope, x: tf.Tensor, outputs: int) -> tf.Tensor:
        """Maps [rows, members × width] to [members, rows, outputs]."""
        shape = (self.members, self.hidden[-1], outputs)
        bound = (6 / (shape[1] + outputs)) ** 0.5
        kernel = scope.weight("kernel", shape, lambda random: random.uniform(-bound, bound, shape))
        by_member = tf.transpose(tf.reshape(x, [-1, *shape[:2]]), [1, 0, 2])
        return by_member @ kernel + scope.weight("bias", [self.members, 1, outputs])
