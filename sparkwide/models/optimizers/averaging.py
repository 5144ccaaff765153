"""Defines the transformations that follow weights over time: a moving average, and decay by absence.

A table's row rests, without updates, while its id is absent from the batches. When the id next appears, the row catches
up from the step that `Clock` has noted, so that a step still costs only the rows that it touches.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from sparkwide.models.backend import tf
from sparkwide.models.optimizers.chain import WEIGHTS, State, Transformation, Update


class Clock(Transformation):
    """Notes in each row the number of steps that had run when the row was last updated."""

    OUTLASTS_RUN = False

    @property
    def slots(self) -> dict[str, float]:
        return {"updated": 0.0}

    def __call__(self, update: Update) -> Update:
        return update.with_state(updated=tf.zeros_like(update.state[WEIGHTS]) + (_step(update) + 1))


@dataclass(frozen=True)
class DecayByAbsence(Transformation):
    """Shrinks a row that has rested for g steps, before its update: w ← w · (1 − min(1, rate · g)). It needs a `Clock`.

    A frequent id hardly feels it. One that comes once an epoch cannot carry its row's label into the next epoch.

    Example:
        [train]
        absence_decay = 0.5
    """

    rate: float

    def __call__(self, update: Update) -> Update:
        updated = _updated(update.before)
        rested = tf.where(updated > 0, _step(update) - updated, 0.0)
        return update.with_state(weights=update.state[WEIGHTS] * (1 - tf.minimum(self.rate * rested, 1.0)))


@dataclass(frozen=True)
class MovingAverage(Transformation):
    """Keeps an average of the weights to predict with: aₜ = β·aₜ₋₁ + (1 − β)·wₜ from a₀ = 0, divided by 1 − βᵗ.

    Over g steps of rest, the average of a table's row comes to w + βᵍ·(a − w), for which it needs a `Clock`.

    Example:
        [train]
        average = 1

    Polyak and Juditsky, "Acceleration of Stochastic Approximation by Averaging", 1992.
    """

    OUTLASTS_RUN = False

    rate: float
    """This is −log β."""

    @property
    def slots(self) -> dict[str, float]:
        return {"average": 0.0}

    def __call__(self, update: Update) -> Update:
        average = self._caught_up(update.before, _step(update))
        return update.with_state(average=average - math.expm1(-self.rate) * (update.state[WEIGHTS] - average))

    def serving_weights(self, state: State, steps: tf.Tensor | int) -> tf.Tensor:
        steps = tf.cast(steps, tf.float32)
        return self._caught_up(state, steps) / -tf.math.expm1(-self.rate * steps)

    def _caught_up(self, state: State, steps: tf.Tensor) -> tf.Tensor:
        average = state["average"]
        if "updated" not in state:  # A layer's weights are updated in every step.
            return average
        return average - tf.math.expm1(self.rate * (_updated(state) - steps)) * (state[WEIGHTS] - average)


def _step(update: Update) -> tf.Tensor:
    return tf.cast(update.context.step, tf.float32)


def _updated(state: State) -> tf.Tensor:
    """Returns the step of each row's last update as [rows, 1], since all columns of the slot hold the same value."""
    return state["updated"][:, :1]
