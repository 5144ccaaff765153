"""Defines the fully connected layer."""

from __future__ import annotations

from collections.abc import Sequence

from sparkwide.models.backend import tf
from sparkwide.models.scope import Scope


def dense(
    scope: Scope, inputs: Sequence[tf.Tensor], units: int, *, bias: bool = True, glorot: bool = False
) -> tf.Tensor:
    """Returns concat(inputs)·W + b:  a list of [rows, width] → [rows, units].

    Each input has its own part of W, so that only the narrow ones need be concatenated.
    """
    fan_in = sum(x.shape[-1] for x in inputs)
    kernels = [scope.kernel(f"kernel{i}", (x.shape[-1], units), fan_in, glorot) for i, x in enumerate(inputs)]
    pairs = list(zip(inputs, kernels, strict=True))
    products = [x @ kernel for x, kernel in pairs if x.shape[-1] >= units]
    # Narrow inputs are cheaper to concatenate than their products are to add.
    if narrow := [(x, kernel) for x, kernel in pairs if x.shape[-1] < units]:
        columns, rows = zip(*narrow, strict=True)
        products.append(tf.concat(columns, -1) @ tf.concat(rows, 0))
    product = tf.add_n(products)
    return product + scope.weight("bias", [units]) if bias else product
