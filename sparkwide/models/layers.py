"""The layers of a feed-forward stack."""

from collections.abc import Sequence

import tensorflow as tf

from sparkwide.models import randomness
from sparkwide.models.fusion import settled
from sparkwide.models.scope import Scope

_ACTIVATIONS = {
    "relu": tf.nn.relu,
    "gelu": tf.nn.gelu,
    "silu": tf.nn.silu,
    "tanh": tf.tanh,
    "sigmoid": tf.sigmoid,
    "linear": tf.identity,
}


def dense(
    scope: Scope, inputs: Sequence[tf.Tensor], units: int, *, bias: bool = True, glorot: bool = False
) -> tf.Tensor:
    """concat(inputs)·W + b. Each input has its own part of W, so that only the narrow ones need be concatenated."""
    fan_in = sum(x.shape[-1] for x in inputs)
    kernels = [scope.kernel(f"kernel{i}", (x.shape[-1], units), fan_in, glorot) for i, x in enumerate(inputs)]
    pairs = list(zip(inputs, kernels, strict=True))
    products = [x @ kernel for x, kernel in pairs if x.shape[-1] >= units]
    if narrow := [(x, kernel) for x, kernel in pairs if x.shape[-1] < units]:  # cheaper to copy than their products
        columns, rows = zip(*narrow, strict=True)
        products.append(tf.concat(columns, -1) @ tf.concat(rows, 0))
    product = tf.add_n(products)
    return product + scope.weight("bias", [units]) if bias else product


def hidden_layers(scope: Scope, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    model = scope.model
    rates = model.dropout if isinstance(model.dropout, tuple) else [model.dropout] * len(model.hidden)
    for index, (units, rate) in enumerate(zip(model.hidden, rates, strict=True)):
        layer = scope / f"hidden{index}"
        x = dense(layer, inputs, units, bias=not model.batch_norm)
        if model.batch_norm:
            x = batch_norm(layer / "norm", x)
        inputs = [dropout(layer, settled(activate(layer, x, model.activation)), rate)]
    return list(inputs)


def activate(scope: Scope, x: tf.Tensor, name: str) -> tf.Tensor:
    return dice(scope / "dice", x) if name == "dice" else _ACTIVATIONS[name](x)


def dropout(scope: Scope, x: tf.Tensor, rate: float) -> tf.Tensor:
    if not (rate and scope.training):
        return x
    rows = scope.training.first_row + tf.range(x.shape[0])
    draws = randomness.uniform(randomness.key_of(scope.seed, scope.path), rows, x.shape[1], scope.training.step)
    return x * tf.cast(draws >= rate, x.dtype) / (1 - rate)


def batch_norm(scope: Scope, x: tf.Tensor) -> tf.Tensor:
    width = x.shape[-1]
    return standardize(scope, x, 1e-5) * scope.weight("scale", [width], 1.0) + scope.weight("shift", [width])


def dice(scope: Scope, x: tf.Tensor) -> tf.Tensor:
    """q·x + (1 - q)·α·x, where q is the sigmoid of the standardized x."""
    model = scope.model
    alpha = scope.weight("alpha", [x.shape[-1]], model.dice_alpha) if model.dice_learned else model.dice_alpha
    q = tf.sigmoid(standardize(scope, x, 1e-8))
    return x * (q + (1 - q) * alpha)


def standardize(scope: Scope, x: tf.Tensor, epsilon: float) -> tf.Tensor:
    """(x - mean) / √(variance + ε): by moving statistics when scoring, and else by those of x's group.

    Groups are fixed ranges of the global batch and never straddle replicas, so no collective is needed.
    """
    width, exact = x.shape[-1], tf.cast(x, tf.float32)
    mean, variance = scope.statistic("mean", width, 0.0), scope.statistic("variance", width, 1.0)
    if not (training := scope.training):
        return tf.cast((exact - mean) * tf.math.rsqrt(variance + epsilon), x.dtype)
    groups = tf.reshape(exact, [-1, training.group_rows, width])
    real = tf.reshape(training.real, [-1, training.group_rows, 1])
    count = tf.reduce_sum(real, axis=1, keepdims=True)
    share = real / tf.maximum(count, 1.0)
    mean = tf.reduce_sum(groups * share, axis=1, keepdims=True)
    centred = (groups - mean) * real
    variance = tf.reduce_sum(tf.square(centred) * share, axis=1, keepdims=True)
    training.statistics[scope.path + "mean"] = tf.reduce_sum(mean * count, axis=[0, 1])
    training.statistics[scope.path + "variance"] = tf.reduce_sum(variance * count, axis=[0, 1])
    return tf.cast(tf.reshape(centred * tf.math.rsqrt(variance + epsilon), x.shape), x.dtype)
