"""The linear model."""

from __future__ import annotations

from sparkwide.models.backend import tf
from sparkwide.models.inputs import Inputs
from sparkwide.models.networks.network import Network
from sparkwide.models.scope import Scope


class Wide(Network):
    """The wide part alone: a weight for each id and a slope for each number.

    With FTRL, it is the model of McMahan et al., "Ad Click Prediction: a View from the Trenches", 2013.
    """

    WIDE, DEEP = True, False
    normalizes = False

    def outputs(self, scope: Scope, inputs: Inputs) -> tf.Tensor:
        return self.wide(scope, inputs)[0]
