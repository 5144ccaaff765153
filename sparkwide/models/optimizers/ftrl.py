"""FTRL-Proximal: follow the regularized leader."""

from __future__ import annotations

from sparkwide.models.backend import tf
from sparkwide.models.optimizers.base import BaseOptimizer, State, StepContext


class Ftrl(BaseOptimizer):
    """A rate for each weight, as in Adagrad, and an L1 penalty that makes weights exactly zero.

    With q(n) = n^-p / rate:  z ← z + g - (q(n + g²) - q(n))·w,  n ← n + g²,  w ← (clip(z, ±l1) - z) / (q(n) + 2·l2).
    McMahan et al., "Ad Click Prediction: a View from the Trenches", 2013.
    """

    @property
    def slots(self) -> dict[str, float]:
        return {"n": self.settings.initial_accum, "z": 0.0}

    def apply(self, state: State, g: tf.Tensor, context: StepContext) -> State:
        (w, n, z), settings = state, self.settings

        def q(squares: tf.Tensor) -> tf.Tensor:
            power = tf.sqrt(squares) if settings.lr_power == -0.5 else squares**-settings.lr_power
            return power / settings.learning_rate

        grown = n + g * g
        z += g - (q(grown) - q(n)) * w
        shrunk = tf.clip_by_value(z, -settings.l1, settings.l1) - z
        return [tf.math.divide_no_nan(shrunk, q(grown) + 2 * settings.l2), grown, z]
