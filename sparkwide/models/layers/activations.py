"""Defines the activation functions. Each takes a scope, since Dice has weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sparkwide.models.backend import tf
from sparkwide.models.layers.normalization import standardize
from sparkwide.models.scope import Scope

Activation = Callable[[Scope, Any], Any]


def elementwise(name: str) -> Activation:
    """Returns the activation of that name in `tf.nn`, or the identity for "linear"."""
    return lambda _, x: x if name == "linear" else getattr(tf.nn, name)(x)


def dice(scope: Scope, x: tf.Tensor, alpha: float, learned: bool) -> tf.Tensor:
    """Applies Dice, a leaky ReLU whose bend follows the data.

    It returns q·x + (1 - q)·α·x, where q is the sigmoid of the standardized x.
    Zhou et al., "Deep Interest Network for Click-Through Rate Prediction", 2018.
    """
    scope /= "dice"
    slope = scope.weight("alpha", [x.shape[-1]], alpha) if learned else alpha
    q = tf.sigmoid(standardize(scope, x, 1e-8))
    return x * (q + (1 - q) * slope)
