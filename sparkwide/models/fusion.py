"""Keeps XLA from fusing what runs faster apart."""

from collections.abc import Callable

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla


def settled(x: tf.Tensor) -> tf.Tensor:
    """Has XLA finish `x` before it goes on. Outside XLA, and for the gradient, it does nothing.

    On a CPU, a gather or a concatenation is not vectorized once it is fused with arithmetic or a reshape,
    and a value that is fused into several users is worked out again for each.
    """
    return _barrier(x) if tf.__internal__.get_enclosing_xla_context() else x


@tf.custom_gradient
def _barrier(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    return xla.optimization_barrier(x)[0], lambda gradient: gradient
