"""Defines FinalNet and its factorized interaction layer."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sparkwide.errors import JobError
from sparkwide.models.backend import tf
from sparkwide.models.inputs import Inputs
from sparkwide.models.layers.dense import dense
from sparkwide.models.layers.feed_forward import feed_forward
from sparkwide.models.networks.network import LayeredNetwork
from sparkwide.models.scope import Scope


@dataclass(frozen=True)
class FinalNet(LayeredNetwork):
    """Two blocks of factorized interaction layers take the same inputs, and their outputs are averaged.

        [h₁, h₂] = W·x + b                   each [rows, units / 2]
        x ← batch_norm([h₂, h₁ ⊙ h₂])        [rows, units]

    Example:
        [model]
        type = "finalnet"
        hidden = [400, 400]
        second_hidden = [800]

    Zhu et al., "FINAL: Factorized Interaction Layer for CTR Prediction", 2023.
    """

    second_hidden: tuple[int, ...]

    @property
    def normalizes(self) -> bool:
        return True

    @property
    def _blocks(self) -> tuple[tuple[int, ...], ...]:
        return self.hidden, self.second_hidden or self.hidden

    def check(self, widths: Collection[int]) -> None:
        first, second = self._blocks
        if any(units % 2 for units in (*first, *second)):
            raise JobError("finalnet halves each layer, so model.hidden and model.second_hidden need even numbers.")
        if isinstance(self.dropout, tuple) and len(first) != len(second):
            raise JobError("finalnet's blocks differ in depth, so model.dropout must be one rate.")

    def deep(self, scope: Scope, inputs: Inputs) -> tf.Tensor:
        xs, rate, logits = inputs.side_by_side, self.dropout, []
        for index, units in enumerate(self._blocks):
            block = scope / f"block{index}"
            last = feed_forward(block, xs, units, self.activate, rate, normalize=True, layer=factorized_interaction)
            logits.append(self.head(block, last, inputs))
        return tf.add_n(logits) / len(logits)


def factorized_interaction(scope: Scope, inputs: Sequence[tf.Tensor], units: int, bias: bool = True) -> tf.Tensor:
    """Returns [h₂, h₁ ⊙ h₂], where W·x + b = [h₁, h₂]:  a list of [rows, width] → [rows, units].

    Each such layer doubles the degree of the products of inputs that a block can form.
    It keeps its bias whatever `bias` says: inside the product, batch norm cannot stand in for it.
    """
    first, second = tf.split(dense(scope, inputs, units), 2, axis=1)
    return tf.concat([second, first * second], axis=1)
