"""Adagrad."""

from __future__ import annotations

from sparkwide.models.backend import tf
from sparkwide.models.optimizers.base import BaseOptimizer, State, StepContext


class Adagrad(BaseOptimizer):
    """Each weight slows down as it learns, so rare ids still move far:  n ← n + g²,  w ← w - rate·g / (√n + ε).

    Duchi, Hazan and Singer, "Adaptive Subgradient Methods for Online Learning and Stochastic Optimization", 2011.
    """

    @property
    def slots(self) -> dict[str, float]:
        return {"n": self.settings.initial_accum}

    def apply(self, state: State, g: tf.Tensor, context: StepContext) -> State:
        w, n = state
        n += g * g
        return [w - self.learning_rate(context) * g / (tf.sqrt(n) + self.settings.epsilon), n]
