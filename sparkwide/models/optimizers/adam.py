"""Adam."""

from __future__ import annotations

from sparkwide.models.backend import tf
from sparkwide.models.optimizers.base import BaseOptimizer, State, StepContext


class Adam(BaseOptimizer):
    """With moving averages m of g and v of g², at step t:  w ← w - rate·√(1 - β₂ᵗ) / (1 - β₁ᵗ) · m / (√v + ε).

    Kingma and Ba, "Adam: A Method for Stochastic Optimization", 2015.
    """

    @property
    def slots(self) -> dict[str, float]:
        return {"m": 0.0, "v": 0.0}

    def apply(self, state: State, g: tf.Tensor, context: StepContext) -> State:
        (w, m, v), beta1, beta2 = state, self.settings.beta1, self.settings.beta2
        t = tf.cast(context.earlier_steps + context.step + 1, tf.float32)
        m += (1 - beta1) * (g - m)
        v += (1 - beta2) * (g * g - v)
        rate = self.learning_rate(context) * tf.sqrt(1 - beta2**t) / (1 - beta1**t)
        return [w - rate * m / (tf.sqrt(v) + self.settings.epsilon), m, v]
