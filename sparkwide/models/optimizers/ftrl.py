"""Defines the FTRL-Proximal (follow the regularized leader) update rule."""

from __future__ import annotations

from dataclasses import dataclass

from sparkwide.models.backend import tf
from sparkwide.models.optimizers.chain import WEIGHTS, State, Transformation, Update


@dataclass(frozen=True)
class Ftrl(Transformation):
    """Each weight has a rate of its own, as in Adagrad, and an L1 penalty makes weights exactly zero.

    With q(n) = n^−lr_power / learning_rate:

        z ← z + g − (q(n + g²) − q(n))·w
        n ← n + g²
        w ← (clip(z, ±l1) − z) / (q(n) + 2·l2)

    The slots n and z have the shape of the weights.

    Example:
        [optimizer.wide]
        type = "ftrl"
        learning_rate = 0.05
        l1 = 1

    McMahan et al., "Ad Click Prediction: a View from the Trenches", 2013.
    """

    learning_rate: float
    lr_power: float
    l1: float
    l2: float
    initial_accum: float

    @property
    def slots(self) -> dict[str, float]:
        return {"n": self.initial_accum, "z": 0.0}

    def __call__(self, update: Update) -> Update:
        w, n, z = (update.state[name] for name in (WEIGHTS, "n", "z"))
        grown = n + update.gradient * update.gradient
        z += update.gradient - (self._q(grown) - self._q(n)) * w
        shrunk = tf.clip_by_value(z, -self.l1, self.l1) - z
        return update.with_state(weights=tf.math.divide_no_nan(shrunk, self._q(grown) + 2 * self.l2), n=grown, z=z)

    def adopted(self, state: State) -> State:
        """Solves the last formula for z. Otherwise a new rate would scale every weight at its next step."""
        w, n, z = (tf.convert_to_tensor(state[name]) for name in (WEIGHTS, "n", "z"))
        solved = -w * (self._q(n) + 2 * self.l2) - tf.sign(w) * self.l1
        return {**state, "z": tf.where(w == 0, tf.clip_by_value(z, -self.l1, self.l1), solved)}

    def _q(self, squares: tf.Tensor) -> tf.Tensor:
        power = tf.sqrt(squares) if self.lr_power == -0.5 else squares**-self.lr_power
        return power / self.learning_rate
