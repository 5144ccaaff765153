"""Optimizers as pure rules: (weights, slots...) and a gradient give the next (weights, slots...).

A rule does not know whether it is looking at a layer or at a batch's rows of a table.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from sparkwide.config import Optimizer
from sparkwide.models.layout import SLOTS

State = Sequence[tf.Tensor]


class Clock(NamedTuple):
    step: tf.Tensor
    """Steps before this one in this run. Schedules follow it."""
    earlier_steps: tf.Tensor
    """Steps of the runs that this one continues. Adam's moments have seen those too."""
    rate_scale: tf.Tensor
    """What plateaus have done to the rates."""


def initial_slots(optimizer: Optimizer) -> list[float]:
    return [optimizer.initial_accum if slot == "n" else 0.0 for slot in SLOTS[optimizer.type]]


def update(optimizer: Optimizer, state: State, gradient: tf.Tensor, clock: Clock, *, by_row: bool) -> State:
    """With `by_row`, the norm that is clipped is each row's."""
    gradient = gradient / optimizer.loss_scale
    if optimizer.clip_value:
        gradient = tf.clip_by_value(gradient, -optimizer.clip_value, optimizer.clip_value)
    if optimizer.clip_norm:
        gradient = tf.clip_by_norm(gradient, optimizer.clip_norm, axes=[1] if by_row else None)
    if optimizer.weight_decay:
        gradient += optimizer.weight_decay * state[0]
    return _RULES[optimizer.type](optimizer, state, gradient, clock)


def learning_rate(optimizer: Optimizer, clock: Clock) -> tf.Tensor:
    step = tf.cast(clock.step, tf.float32)
    periods, floor = step / optimizer.decay_steps, optimizer.decay_rate
    decay = {
        "constant": lambda: 1.0,
        "exponential": lambda: floor**periods,
        "staircase": lambda: floor ** tf.cast(clock.step // optimizer.decay_steps, tf.float32),
        "linear": lambda: 1 - (1 - floor) * tf.minimum(periods, 1.0),
        "cosine": lambda: floor + (1 - floor) * (1 + tf.cos(math.pi * tf.minimum(periods, 1.0))) / 2,
    }[optimizer.schedule]()
    warmth = tf.minimum((step + 1) / max(optimizer.warmup_steps, 1), 1.0)
    return optimizer.learning_rate * decay * warmth * clock.rate_scale


def _sgd(optimizer: Optimizer, state: State, g: tf.Tensor, clock: Clock) -> State:
    return [state[0] - learning_rate(optimizer, clock) * g]


def _adagrad(optimizer: Optimizer, state: State, g: tf.Tensor, clock: Clock) -> State:
    w, n = state
    n += g * g
    return [w - learning_rate(optimizer, clock) * g / (tf.sqrt(n) + optimizer.epsilon), n]


def _adam(optimizer: Optimizer, state: State, g: tf.Tensor, clock: Clock) -> State:
    w, m, v = state
    t = tf.cast(clock.earlier_steps + clock.step + 1, tf.float32)
    m += (1 - optimizer.beta1) * (g - m)
    v += (1 - optimizer.beta2) * (g * g - v)
    rate = learning_rate(optimizer, clock) * tf.sqrt(1 - optimizer.beta2**t) / (1 - optimizer.beta1**t)
    return [w - rate * m / (tf.sqrt(v) + optimizer.epsilon), m, v]


def _ftrl(optimizer: Optimizer, state: State, g: tf.Tensor, _: Clock) -> State:
    """With q(n) = n^-p / rate:  z += g - (q(n + g²) - q(n))·w,  and  w = (sign(z)·l1 - z) / (q + 2·l2)."""
    w, n, z = state

    def q(squares: tf.Tensor) -> tf.Tensor:
        power = tf.sqrt(squares) if optimizer.lr_power == -0.5 else squares**-optimizer.lr_power
        return power / optimizer.learning_rate

    grown = n + g * g
    z += g - (q(grown) - q(n)) * w
    shrunk = tf.clip_by_value(z, -optimizer.l1, optimizer.l1) - z
    return [tf.math.divide_no_nan(shrunk, q(grown) + 2 * optimizer.l2), grown, z]


_RULES: dict[str, Callable[[Optimizer, State, tf.Tensor, Clock], State]] = {
    "sgd": _sgd,
    "adagrad": _adagrad,
    "adam": _adam,
    "ftrl": _ftrl,
}
