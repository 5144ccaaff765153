"""Defines the transformations that change a gradient before the update rule sees it."""

from __future__ import annotations

from dataclasses import dataclass

from sparkwide.models.backend import tf
from sparkwide.models.optimizers.chain import WEIGHTS, Transformation, Update


@dataclass(frozen=True)
class Divide(Transformation):
    """Divides the gradient: g ← g / divisor."""

    divisor: float

    def __call__(self, update: Update) -> Update:
        return update.with_gradient(update.gradient / self.divisor)


@dataclass(frozen=True)
class ClipValue(Transformation):
    """Holds each element of the gradient between −limit and limit."""

    limit: float

    def __call__(self, update: Update) -> Update:
        return update.with_gradient(tf.clip_by_value(update.gradient, -self.limit, self.limit))


@dataclass(frozen=True)
class ClipNorm(Transformation):
    """Shortens a gradient that is too long: g ← g · min(1, limit / ‖g‖), for each table row or each layer's tensor.

    Pascanu, Mikolov and Bengio, "On the Difficulty of Training Recurrent Neural Networks", 2013.
    """

    limit: float

    def __call__(self, update: Update) -> Update:
        return update.with_gradient(tf.clip_by_norm(update.gradient, self.limit, axes=[1] if update.by_row else None))


@dataclass(frozen=True)
class WeightDecay(Transformation):
    """Adds the gradient of an L2 penalty: g ← g + rate · w. In a table, only the rows of the batch decay."""

    rate: float

    def __call__(self, update: Update) -> Update:
        return update.with_gradient(update.gradient + self.rate * update.state[WEIGHTS])
