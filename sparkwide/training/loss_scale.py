"""Scales the loss dynamically, so that float16 gradients neither vanish nor overflow (Micikevicius et al., 2018)."""

from collections.abc import Callable
from typing import TypeVar

import tensorflow as tf

T = TypeVar("T")
_FIRST, _LEAST, _MOST = 2.0**10, 2.0**-24, 2.0**15
_STEPS_TO_DOUBLE = 1000


class LossScale:
    """Holds the factor by which the loss is scaled.

    A step that overflows is computed again at a smaller scale, so no step is skipped and replicas need not agree.
    """

    def __init__(self) -> None:
        self.value = tf.Variable(_FIRST, trainable=False)

    def finite(self, compute: Callable[[tf.Tensor], T], step: tf.Tensor) -> T:
        """Returns the result of `compute`, and lowers the scale until that is finite or the scale is at its minimum.

        `compute` must multiply its loss by the scale that it is given, and divide the gradients by it.
        """

        def overflowed(scale: tf.Tensor, result: T) -> tf.Tensor:
            finite = [tf.reduce_all(tf.math.is_finite(x)) for x in tf.nest.flatten(result)]
            return (scale > _LEAST) & ~tf.reduce_all(finite)

        def again(scale: tf.Tensor, _: T) -> tuple[tf.Tensor, T]:
            return scale / 4, compute(scale / 4)

        grows = (step + 1) % _STEPS_TO_DOUBLE == 0
        scale = tf.minimum(tf.where(grows, 2 * self.value, self.value), _MOST)
        scale, result = tf.while_loop(overflowed, again, (scale, compute(scale)))
        self.value.assign(scale)
        return result
