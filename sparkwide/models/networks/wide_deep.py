"""Wide & deep."""

from __future__ import annotations

from sparkwide.models.backend import tf
from sparkwide.models.inputs import Inputs
from sparkwide.models.networks.mlp import Mlp
from sparkwide.models.scope import Scope


class WideDeep(Mlp):
    """A linear model, which memorizes, plus an MLP, which generalizes. With `join = "learned"` a layer weighs the two.

    Cheng et al., "Wide & Deep Learning for Recommender Systems", 2016.
    """

    WIDE = True

    def outputs(self, scope: Scope, inputs: Inputs) -> tf.Tensor:
        if self.settings.join == "sum":
            return super().outputs(scope, inputs)
        wide = [tf.cast(x, scope.dtype) for x in self.wide(scope, inputs)]
        return tf.cast(self.head(scope, [*self.last_hidden(scope, inputs), *wide], inputs), tf.float32)
