"""Defines the multilayer perceptron (MLP)."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from sparkwide.errors import JobError
from sparkwide.models.backend import tf
from sparkwide.models.inputs import Inputs
from sparkwide.models.layers.dense import dense
from sparkwide.models.networks.network import LayeredNetwork
from sparkwide.models.scope import Scope


@dataclass(frozen=True)
class Mlp(LayeredNetwork):
    """The embeddings and the numbers pass side by side through the hidden layers.

        x₀ = [e₁, …, eₙ, numbers]        [rows, fields × width + numbers]
        xₖ = activation(Wₖ·xₖ₋₁ + bₖ)    [rows, hidden[k]]

    With `combine = "sum"`, the embeddings are the weights of a first layer over one-hot inputs, and so are added up.

    Example:
        [model]
        type = "mlp"
        hidden = [256, 128]

    Covington, Adams and Sargin, "Deep Neural Networks for YouTube Recommendations", 2016.
    """

    combine: str

    @property
    def adds_embeddings(self) -> bool:
        return self.combine == "sum"

    def check(self, widths: Collection[int]) -> None:
        if self.combine == "sum" and len(widths) != 1:
            raise JobError('combine = "sum" needs embeddings, all of one embedding_dim.')

    def deep(self, scope: Scope, inputs: Inputs) -> tf.Tensor:
        return self.head(scope, self.last_hidden(scope, inputs), inputs)

    def last_hidden(self, scope: Scope, inputs: Inputs) -> list[tf.Tensor]:
        if self.combine == "concat":
            return self.hidden_layers(scope, inputs.side_by_side)
        first, x = scope / "sparse", tf.reduce_sum(inputs.fields, axis=1)
        if inputs.deep_numbers:
            x += dense(first, inputs.deep_numbers, x.shape[1], bias=False)
        return self.hidden_layers(scope, [self.activate(first, x + first.weight("bias", [x.shape[1]]))])
