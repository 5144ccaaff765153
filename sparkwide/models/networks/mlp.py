"""The multilayer perceptron."""

from __future__ import annotations

from collections.abc import Collection

from sparkwide.errors import JobError
from sparkwide.models.backend import tf
from sparkwide.models.inputs import Inputs
from sparkwide.models.layers.dense import dense
from sparkwide.models.networks.network import Network
from sparkwide.models.scope import Scope


class Mlp(Network):
    """Embeddings and numbers, side by side, through the hidden layers.

    With `combine = "sum"` the embeddings are the weights of a first layer over one-hot inputs, and so are added up.
    """

    def check(self, widths: Collection[int]) -> None:
        if self.settings.combine == "sum" and len(widths) != 1:
            raise JobError('combine = "sum" needs embeddings, all of one embedding_dim.')

    def deep(self, scope: Scope, inputs: Inputs) -> tf.Tensor:
        return self.head(scope, self.last_hidden(scope, inputs), inputs)

    def last_hidden(self, scope: Scope, inputs: Inputs) -> list[tf.Tensor]:
        if self.settings.combine == "concat":
            return self.hidden(scope, inputs.side_by_side)
        first, x = scope / "sparse", tf.reduce_sum(inputs.fields, axis=1)
        if inputs.deep_numbers:
            x += dense(first, inputs.deep_numbers, x.shape[1], bias=False)
        return self.hidden(scope, [self.activation(first, x + first.weight("bias", [x.shape[1]]))])
