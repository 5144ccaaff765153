"""Defines the linear layer that is a model's wide part."""

from __future__ import annotations

from collections.abc import Sequence

from sparkwide.models.backend import tf
from sparkwide.models.columns import columns_of
from sparkwide.models.layers.dense import dense
from sparkwide.models.scope import Scope


def linear(scope: Scope, weight_sum: tf.Tensor | None, numbers: Sequence[tf.Tensor], units: Sequence[int]) -> tf.Tensor:
    """Computes b + Σ w[id] + numbers·W, as in logistic regression, then a linear layer for each of `units[1:]`.

    `weight_sum` is Σ w[id] as [rows, units[0]], and `numbers` are the scaled numbers and their missing-value flags.
    """
    first, *later = units
    x = scope.weight("bias", [first])
    if weight_sum is not None:
        x += weight_sum
    for name, values in zip(("numbers", "missing"), numbers, strict=False):
        shape = (values.shape[1], first)
        scope.name_axes(name, columns_of(values), matrix="kernel")
        x += values @ (scope.kernel(name, shape) if later else scope.weight(name, shape))
    for index, width in enumerate(later):
        x = dense(scope / f"layer{index}", [x], width)
    return x
