"""Defines the schedules by which the learning rate changes from step to step."""

from __future__ import annotations

import math
from dataclasses import dataclass

from sparkwide.models.backend import tf
from sparkwide.models.optimizers.chain import StepContext, Transformation


@dataclass(frozen=True)
class Scheduled(Transformation):
    """An update rule whose rate follows a schedule. At step t:

    rate = learning_rate · decay(t / decay_steps) · min(1, (t + 1) / warmup_steps)
    """

    learning_rate: float
    schedule: str
    decay_rate: float
    decay_steps: int
    warmup_steps: int

    def rate(self, context: StepContext) -> tf.Tensor:
        step = tf.cast(context.step, tf.float32)
        periods, floor = step / self.decay_steps, self.decay_rate
        decay = {
            "constant": lambda: 1.0,
            "exponential": lambda: floor**periods,
            "staircase": lambda: floor ** tf.cast(context.step // self.decay_steps, tf.float32),
            "linear": lambda: 1 - (1 - floor) * tf.minimum(periods, 1.0),
            "cosine": lambda: floor + (1 - floor) * (1 + tf.cos(math.pi * tf.minimum(periods, 1.0))) / 2,
        }[self.schedule]()
        warmth = tf.minimum((step + 1) / max(self.warmup_steps, 1), 1.0)
        return self.learning_rate * decay * warmth * context.rate_scale
