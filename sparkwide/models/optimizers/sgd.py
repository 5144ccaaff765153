"""Defines the update rule of stochastic gradient descent."""

from __future__ import annotations

from dataclasses import dataclass

from sparkwide.models.optimizers.chain import WEIGHTS, Update
from sparkwide.models.optimizers.schedule import Scheduled


@dataclass(frozen=True)
class Sgd(Scheduled):
    """Each weight moves against its gradient: w ← w − rate · g.

    It has no slots, so a table takes no more memory than its weights.

    Example:
        [optimizer.embeddings]
        type = "sgd"
        learning_rate = 0.1

    Robbins and Monro, "A Stochastic Approximation Method", 1951.
    """

    def __call__(self, update: Update) -> Update:
        return update.with_state(weights=update.state[WEIGHTS] - self.rate(update.context) * update.gradient)
