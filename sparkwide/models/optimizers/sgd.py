"""Stochastic gradient descent."""

from __future__ import annotations

from sparkwide.models.backend import tf
from sparkwide.models.optimizers.base import BaseOptimizer, State, StepContext


class Sgd(BaseOptimizer):
    """w ← w - rate·g. It remembers nothing, so a table takes no more memory than its weights."""

    def apply(self, state: State, g: tf.Tensor, context: StepContext) -> State:
        return [state[0] - self.learning_rate(context) * g]
