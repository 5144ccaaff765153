"""Defines attention over a history, with the candidate item as the query."""

from __future__ import annotations

from collections.abc import Sequence

from sparkwide.models.backend import tf
from sparkwide.models.bags import Bags
from sparkwide.models.columns import columns_of, named
from sparkwide.models.layers.activations import Activation
from sparkwide.models.layers.dense import dense
from sparkwide.models.scope import Scope


def attention(
    scope: Scope, target: tf.Tensor, history: tf.Tensor, bags: Bags, hidden: Sequence[int], activation: Activation
) -> tf.Tensor:
    """Returns Σ pⱼ·hⱼ over a row's items hⱼ, where p is the softmax of a small network on [t, hⱼ, t - hⱼ, t ⊙ hⱼ].

    The target t is [rows, width], and `bags` says how the history's items are laid out.
    The result is [rows, width], and is zero for a row with no items.
    Zhou et al., "Deep Interest Network for Click-Through Rate Prediction", 2018.
    """
    width, items = target.shape[-1], tf.unstack(tf.shape(history))[:-1]
    first, *later = (*hidden, 1)
    interest = columns_of(history)

    def kernel(name: str) -> tf.Tensor:
        scope.name_axes(name, interest)
        return scope.kernel(name, (width, first), fan_in=4 * width)

    on_t, on_h, on_difference, on_product = map(kernel, ("target", "history", "difference", "product"))

    def each_item(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.reshape(x, [-1, width]) @ kernel, [*items, first])

    # The first layer is linear, so the terms in t are computed once per row, not once per item.
    x = bags.spread(target @ (on_t + on_difference) + scope.weight("bias", [first]))
    x += each_item(history, on_h - on_difference) + each_item(history * bags.spread(target), on_product)
    x = tf.reshape(x, [-1, first])
    for index, units in enumerate(later):
        x = activation(scope, x)
        # The last layer has no bias, because the softmax would ignore it.
        x = dense(scope / f"layer{index}", [x], units, bias=index < len(later) - 1)
    weights = bags.softmax(tf.cast(tf.reshape(x, items), tf.float32))
    return named(bags.sum(tf.cast(weights, history.dtype)[..., None] * history), interest)
