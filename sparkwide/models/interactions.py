"""Layers in which features meet: factorization, crossing and attention."""

import tensorflow as tf

from sparkwide.models.layers import activate, dense
from sparkwide.models.scope import Scope


def factorization(fields: tf.Tensor) -> tf.Tensor:
    """The sum of vᵢ ⊙ vⱼ over pairs of fields i < j:  [rows, fields, width] → [rows, width]."""
    return (tf.square(tf.reduce_sum(fields, axis=1)) - tf.reduce_sum(tf.square(fields), axis=1)) / 2


def cross_layers(scope: Scope, first: tf.Tensor) -> tf.Tensor:
    """DCNv2:  x ← x₀ ⊙ (W·x + b) + x, with W = U·V if a rank is set."""
    x, rank = first, scope.model.cross_rank
    for index in range(scope.model.cross_layers):
        layer = scope / f"cross{index}"
        reduced = dense(layer / "rank", [x], rank, bias=False) if rank else x
        x += first * dense(layer, [reduced], first.shape[-1])
    return x


def attention(scope: Scope, target: tf.Tensor, history: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
    """DIN:  Σ pⱼ·hⱼ, where p is the softmax over present places of a network on [t, hⱼ, t - hⱼ, t ⊙ hⱼ].

    target [rows, width], history [rows, places, width], present [rows, places] → [rows, width]
    """
    width, shape = target.shape[-1], tf.shape(history)
    first, *later = (*scope.model.attention_hidden, 1)
    on_t, on_h, on_difference, on_product = (
        scope.kernel(name, (width, first), fan_in=4 * width) for name in ("target", "history", "difference", "product")
    )

    def each_place(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.reshape(x, [-1, width]) @ kernel, [shape[0], shape[1], first])

    # The first layer is linear, so the terms in t are worked out once a row, not once a place.
    x = (target @ (on_t + on_difference) + scope.weight("bias", [first]))[:, None]
    x += each_place(history, on_h - on_difference) + each_place(history * target[:, None], on_product)
    x = tf.reshape(x, [-1, first])
    for index, units in enumerate(later):
        x = activate(scope, x, scope.model.attention_activation)
        x = dense(scope / f"layer{index}", [x], units, bias=index < len(later) - 1)  # softmax ignores a last bias
    scores = tf.where(present, tf.cast(tf.reshape(x, shape[:2]), tf.float32), -1e30)
    weights = tf.nn.softmax(scores) * tf.cast(present, tf.float32)
    return tf.reduce_sum(tf.cast(weights, history.dtype)[..., None] * history, axis=1)
