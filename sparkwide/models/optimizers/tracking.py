"""What training does to weights over time, around any optimizer: a moving average, and decay by absence."""

from __future__ import annotations

import math
from dataclasses import dataclass

from sparkwide.models.backend import tf
from sparkwide.models.optimizers.base import BaseOptimizer, State, StepContext


@dataclass(frozen=True)
class Tracking:
    """A table's row rests while its id is absent. Given the step of its last update, it catches up when it next comes.

    The average after step t is  aₜ = β·aₜ₋₁ + (1 − β)·wₜ  from a₀ = 0, divided by 1 − βᵗ. Over g steps of rest that
    comes to  w + βᵍ·(a − w).  Polyak and Juditsky, "Acceleration of Stochastic Approximation by Averaging", 1992.

    Decay by absence multiplies a row by 1 − min(1, rate·g) before its update. A frequent id hardly feels it, and one
    that comes once an epoch cannot carry its row's label from one epoch to the next.
    """

    average_rate: float = 0.0
    """−log β"""
    absence_rate: float = 0.0
    rests: bool = True
    """A layer's weights never do, and so have nothing to catch up on."""

    @property
    def slots(self) -> tuple[str, ...]:
        """They follow the optimizer's, start at 0, and are no part of a bundle."""
        needs_clock = self.rests and bool(self.average_rate or self.absence_rate)
        return ("updated",) * needs_clock + ("average",) * bool(self.average_rate)

    def update(self, optimizer: BaseOptimizer, state: State, g: tf.Tensor, context: StepContext, by_row: bool) -> State:
        (w, *own), step = state[: len(state) - len(self.slots)], tf.cast(context.step, tf.float32)
        if self.absence_rate:
            updated = self._updated(state)
            w *= 1 - tf.minimum(self.absence_rate * tf.where(updated > 0, step - updated, 0.0), 1.0)
        after = list(optimizer.update([w, *own], g, context, by_row=by_row))
        if "updated" in self.slots:
            after.append(tf.zeros_like(w) + (step + 1))
        if self.average_rate:
            average = self._caught_up(state, step)
            after.append(average - math.expm1(-self.average_rate) * (after[0] - average))
        return after

    def weights(self, state: State, steps: tf.Tensor | int) -> tf.Tensor:
        """Those to predict with, after so many steps."""
        if not self.average_rate:
            return state[0]
        steps = tf.cast(steps, tf.float32)
        return self._caught_up(state, steps) / -tf.math.expm1(-self.average_rate * steps)

    def _updated(self, state: State) -> tf.Tensor:
        """[rows, 1]. The slot is as wide as the others, but a row's weights all rest together."""
        return state[-len(self.slots)][:, :1]

    def _caught_up(self, state: State, steps: tf.Tensor) -> tf.Tensor:
        w, average = state[0], state[-1]
        if not self.rests:
            return average
        return average - tf.math.expm1(self.average_rate * (self._updated(state) - steps)) * (w - average)
