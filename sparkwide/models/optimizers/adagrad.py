"""Defines the Adagrad update rule."""

from __future__ import annotations

from dataclasses import dataclass

from sparkwide.models.backend import tf
from sparkwide.models.optimizers.chain import WEIGHTS, Update
from sparkwide.models.optimizers.schedule import Scheduled


@dataclass(frozen=True)
class Adagrad(Scheduled):
    """Each weight slows down as it learns, so rare ids still move far.

        n ← n + g²
        w ← w − rate · g / (√n + ε)

    The slot n has the shape of the weights.

    Example:
        [optimizer.embeddings]
        type = "adagrad"
        learning_rate = 0.05

    Duchi, Hazan and Singer, "Adaptive Subgradient Methods for Online Learning and Stochastic Optimization", 2011.
    """

    initial_accum: float
    epsilon: float

    @property
    def slots(self) -> dict[str, float]:
        return {"n": self.initial_accum}

    def __call__(self, update: Update) -> Update:
        w, g = update.state[WEIGHTS], update.gradient
        n = update.state["n"] + g * g
        return update.with_state(weights=w - self.rate(update.context) * g / (tf.sqrt(n) + self.epsilon), n=n)
