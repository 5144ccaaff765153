"""Defines the wide & deep network."""

from __future__ import annotations

from dataclasses import dataclass

from sparkwide.models.backend import tf
from sparkwide.models.inputs import Inputs
from sparkwide.models.networks.mlp import Mlp
from sparkwide.models.scope import Scope


@dataclass(frozen=True)
class WideDeep(Mlp):
    """A linear model memorizes, and a multilayer perceptron on the same features generalizes.

        output = wide(ids, numbers) + mlp(embeddings, numbers)    [rows, outputs]

    With `join = "learned"`, one last layer takes the wide sum and the last hidden layer in place of that sum.

    Example:
        [model]
        type = "wide_deep"
        embedding_dim = 16

    Cheng et al., "Wide & Deep Learning for Recommender Systems", 2016.
    """

    join: str

    WIDE = True

    def outputs(self, scope: Scope, inputs: Inputs) -> tf.Tensor:
        if self.join == "sum":
            return super().outputs(scope, inputs)
        wide = [tf.cast(x, scope.dtype) for x in self.wide(scope, inputs)]
        return tf.cast(self.head(scope, [*self.last_hidden(scope, inputs), *wide], inputs), tf.float32)
