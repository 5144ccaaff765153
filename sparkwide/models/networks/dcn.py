"""Defines the deep & cross network (DCN)."""

from __future__ import annotations

from dataclasses import dataclass

from sparkwide.models.backend import tf
from sparkwide.models.columns import columns_of, concatenated, named
from sparkwide.models.inputs import Inputs
from sparkwide.models.layers.dense import dense
from sparkwide.models.networks.network import LayeredNetwork
from sparkwide.models.scope import Scope


@dataclass(frozen=True)
class Dcn(LayeredNetwork):
    """Cross layers multiply the inputs with each other, beside the hidden layers or `stacked` under them.

        xₖ₊₁ = x₀ ⊙ (Wₖ·xₖ + bₖ) + xₖ

    Each xₖ has the shape of x₀, which is [rows, fields × width + numbers].

    Example:
        [model]
        type = "dcn"
        cross_layers = 3
        cross_rank = 32

    Wang et al., "DCN V2", 2021.
    """

    cross_layers: int
    cross_rank: int | None
    stacked: bool

    def deep(self, scope: Scope, inputs: Inputs) -> tf.Tensor:
        first = concatenated(inputs.side_by_side)
        crossed = cross_layers(scope, first, self.cross_layers, self.cross_rank)
        if self.stacked or not self.hidden:
            return self.head(scope, self.hidden_layers(scope, [crossed]), inputs)
        return self.head(scope, [crossed, *self.hidden_layers(scope, [first])], inputs)


def cross_layers(scope: Scope, first: tf.Tensor, count: int, rank: int | None = None) -> tf.Tensor:
    """Applies x ← x₀ ⊙ (W·x + b) + x to [rows, width], `count` times. With a `rank`, W = U·V has that rank."""
    x, columns = first, columns_of(first)
    for index in range(count):
        layer = scope / f"cross{index}"
        reduced = dense(layer / "rank", [x], rank, bias=False) if rank else x
        x = named(x + first * dense(layer, [reduced], first.shape[-1], outputs=columns), columns)
    return x
