"""Defines the Adam update rule."""

from __future__ import annotations

from dataclasses import dataclass

from sparkwide.models.backend import tf
from sparkwide.models.optimizers.chain import WEIGHTS, Update
from sparkwide.models.optimizers.schedule import Scheduled


@dataclass(frozen=True)
class Adam(Scheduled):
    """Each weight moves by its mean gradient, measured against the size of its gradients. At step t:

        m ← β₁·m + (1 − β₁)·g
        v ← β₂·v + (1 − β₂)·g²
        w ← w − rate · (√(1 − β₂ᵗ) / (1 − β₁ᵗ) · m / (√v + ε) + decay · w)

    The slots m and v have the shape of the weights. All rows of a table share t, however seldom a row is updated.

    Example:
        [optimizer.layers]
        type = "adam"
        learning_rate = 0.001

    Kingma and Ba, "Adam: A Method for Stochastic Optimization", 2015. The decay is that of Loshchilov and
    Hutter, "Decoupled Weight Decay Regularization", 2019.
    """

    beta1: float
    beta2: float
    epsilon: float
    decay: float

    @property
    def slots(self) -> dict[str, float]:
        return {"m": 0.0, "v": 0.0}

    def __call__(self, update: Update) -> Update:
        w, m, v = (update.state[name] for name in (WEIGHTS, "m", "v"))
        g, context = update.gradient, update.context
        t = tf.cast(context.earlier_steps + context.step + 1, tf.float32)
        m += (1 - self.beta1) * (g - m)
        v += (1 - self.beta2) * (g * g - v)
        if self.decay:
            w -= self.rate(context) * self.decay * w
        rate = self.rate(context) * tf.sqrt(1 - self.beta2**t) / (1 - self.beta1**t)
        return update.with_state(weights=w - rate * m / (tf.sqrt(v) + self.epsilon), m=m, v=v)
