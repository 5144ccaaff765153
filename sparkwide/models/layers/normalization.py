"""Defines a batch normalization whose result does not depend on the number of replicas."""

from __future__ import annotations

from sparkwide.models.backend import tf
from sparkwide.models.scope import Scope


def batch_norm(scope: Scope, x: tf.Tensor) -> tf.Tensor:
    """Returns γ·standardize(x) + β for each unit of [rows, units], with γ and β learned.

    Ioffe and Szegedy, "Batch Normalization", 2015.
    """
    width = x.shape[-1]
    return standardize(scope, x, 1e-5) * scope.weight("scale", [width], 1.0) + scope.weight("shift", [width])


def standardize(scope: Scope, x: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Returns (x - mean) / √(variance + ε).

    Training uses the statistics of each row's group, and validation and scoring use the moving statistics.
    Groups are fixed ranges of the global batch and never straddle replicas, so no collective is needed.
    """
    width, exact = x.shape[-1], tf.cast(x, tf.float32)
    mean, variance = scope.statistic("mean", width, 0.0), scope.statistic("variance", width, 1.0)
    if not (training := scope.training):
        return tf.cast((exact - mean) * tf.math.rsqrt(variance + epsilon), x.dtype)
    groups = tf.reshape(exact, [-1, training.group_rows, width])
    mask = tf.reshape(training.mask, [-1, training.group_rows, 1])
    count = tf.reduce_sum(mask, axis=1, keepdims=True)
    share = mask / tf.maximum(count, 1.0)
    mean = tf.reduce_sum(groups * share, axis=1, keepdims=True)
    centred = (groups - mean) * mask
    variance = tf.reduce_sum(tf.square(centred) * share, axis=1, keepdims=True)
    training.statistics[scope.path + "mean"] = tf.reduce_sum(mean * count, axis=[0, 1])
    training.statistics[scope.path + "variance"] = tf.reduce_sum(variance * count, axis=[0, 1])
    return tf.cast(tf.reshape(centred * tf.math.rsqrt(variance + epsilon), x.shape), x.dtype)
