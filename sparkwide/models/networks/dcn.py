"""The deep & cross network."""

from __future__ import annotations

from sparkwide.models.backend import tf
from sparkwide.models.inputs import Inputs
from sparkwide.models.layers.dense import dense
from sparkwide.models.networks.network import Network
from sparkwide.models.scope import Scope


class Dcn(Network):
    """Cross layers, which multiply the inputs with each other, beside an MLP or `stacked` under it.

    Wang et al., "DCN V2", 2021.
    """

    def deep(self, scope: Scope, inputs: Inputs) -> tf.Tensor:
        settings, first = self.settings, tf.concat(inputs.side_by_side, axis=1)
        crossed = cross_layers(scope, first, settings.cross_layers, settings.cross_rank)
        if settings.stacked or not settings.hidden:
            return self.head(scope, self.hidden(scope, [crossed]), inputs)
        return self.head(scope, [crossed, *self.hidden(scope, [first])], inputs)


def cross_layers(scope: Scope, first: tf.Tensor, count: int, rank: int | None = None) -> tf.Tensor:
    """x ← x₀ ⊙ (W·x + b) + x, `count` times, on [rows, width]. With a `rank`, W = U·V is a product of that rank."""
    x = first
    for index in range(count):
        layer = scope / f"cross{index}"
        reduced = dense(layer / "rank", [x], rank, bias=False) if rank else x
        x += first * dense(layer, [reduced], first.shape[-1])
    return x
