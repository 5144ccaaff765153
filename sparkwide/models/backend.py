"""Imports TensorFlow and Keras on first use.

The driver lays a model out with the same classes as the workers use, and needs neither library for that.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any


class _OnFirstUse:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self._module), name)


if TYPE_CHECKING:
    import keras
    import tensorflow as tf
    from tensorflow.compiler.tf2xla.python import xla
else:
    keras, tf, xla = map(_OnFirstUse, ("keras", "tensorflow", "tensorflow.compiler.tf2xla.python.xla"))

__all__ = ["keras", "optimization_barrier", "tf"]


def optimization_barrier(x: tf.Tensor) -> tf.Tensor:
    """Makes XLA finish computing `x` before it goes on. Outside XLA, and for the gradient, it does nothing.

    On a CPU, a gather or a concatenation is not vectorized once it is fused with arithmetic or a reshape,
    and a value that is fused into several operations is computed again for each.
    """
    if not tf.__internal__.get_enclosing_xla_context():
        return x
    return tf.custom_gradient(lambda x: (xla.optimization_barrier(x)[0], lambda gradient: gradient))(x)
