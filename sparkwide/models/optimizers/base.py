"""What optimizers have in common: clipping, weight decay and the schedule of the rate."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sparkwide.config import Optimizer
from sparkwide.models.backend import tf

State = Sequence[Any]
"""The weights, and then each slot: tensors of one shape."""


class StepContext(NamedTuple):
    step: tf.Tensor
    """Steps before this one in this run. Schedules follow it."""
    earlier_steps: tf.Tensor
    """Steps of the runs that this one continues. Adam's moments have seen those too."""
    rate_scale: tf.Tensor
    """What plateaus have done to the rates."""


@dataclass(frozen=True)
class BaseOptimizer(ABC):
    """A pure function from a state and a gradient to the next state, be that a layer's or some rows' of a table."""

    settings: Optimizer

    @property
    def slots(self) -> dict[str, float]:
        """What it remembers for each weight, by the name that it is stored under, with its first value."""
        return {}

    @abstractmethod
    def apply(self, state: State, g: tf.Tensor, context: StepContext) -> State:
        """The update itself."""

    def update(self, state: State, gradient: tf.Tensor, context: StepContext, *, by_row: bool) -> State:
        """Scales, clips and decays the gradient, and applies it. With `by_row`, each row's norm is clipped."""
        settings = self.settings
        gradient = gradient / settings.loss_scale
        if settings.clip_value:
            gradient = tf.clip_by_value(gradient, -settings.clip_value, settings.clip_value)
        if settings.clip_norm:
            gradient = tf.clip_by_norm(gradient, settings.clip_norm, axes=[1] if by_row else None)
        if settings.weight_decay:
            gradient += settings.weight_decay * state[0]
        return self.apply(state, gradient, context)

    def learning_rate(self, context: StepContext) -> tf.Tensor:
        settings, step = self.settings, tf.cast(context.step, tf.float32)
        periods, floor = step / settings.decay_steps, settings.decay_rate
        decay = {
            "constant": lambda: 1.0,
            "exponential": lambda: floor**periods,
            "staircase": lambda: floor ** tf.cast(context.step // settings.decay_steps, tf.float32),
            "linear": lambda: 1 - (1 - floor) * tf.minimum(periods, 1.0),
            "cosine": lambda: floor + (1 - floor) * (1 + tf.cos(math.pi * tf.minimum(periods, 1.0))) / 2,
        }[settings.schedule]()
        warmth = tf.minimum((step + 1) / max(settings.warmup_steps, 1), 1.0)
        return settings.learning_rate * decay * warmth * context.rate_scale
