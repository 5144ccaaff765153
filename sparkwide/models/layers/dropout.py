"""Defines a dropout whose result does not depend on the number of replicas."""

from __future__ import annotations

from sparkwide.models import randomness
from sparkwide.models.backend import tf
from sparkwide.models.scope import Scope


def dropout(scope: Scope, x: tf.Tensor, rate: float) -> tf.Tensor:
    """In training, sets a share `rate` of [rows, units] to zero and scales the rest by 1 / (1 - rate).

    The step and the row's position in the global batch decide which units are dropped.
    Srivastava et al., "Dropout", 2014.
    """
    if not (rate and scope.training):
        return x
    rows = scope.training.first_row + tf.range(x.shape[0])
    draws = randomness.uniform(randomness.key_of(scope.seed, scope.path), rows, x.shape[1], scope.training.step)
    return x * tf.cast(draws >= rate, x.dtype) / (1 - rate)
