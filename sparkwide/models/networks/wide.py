"""Defines the linear model, which has a wide part only."""

from __future__ import annotations

from dataclasses import dataclass

from sparkwide.models.backend import tf
from sparkwide.models.inputs import Inputs
from sparkwide.models.networks.network import Network
from sparkwide.models.scope import Scope


@dataclass(frozen=True)
class Wide(Network):
    """The wide part alone has a weight for each id and a slope for each number.

        output = b + Σ w[id] + numbers · W

    The weights of a row's ids are [rows, features, outputs], and its numbers [rows, numbers].

    Example:
        [model]
        type = "wide"

    With FTRL, this is the model of McMahan et al., "Ad Click Prediction: a View from the Trenches", 2013.
    """

    WIDE, DEEP = True, False

    def outputs(self, scope: Scope, inputs: Inputs) -> tf.Tensor:
        return self.wide(scope, inputs)[0]
