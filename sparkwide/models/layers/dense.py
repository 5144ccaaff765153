"""Defines the fully connected layer."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count

from sparkwide.models.backend import tf
from sparkwide.models.columns import Column, Columns, columns_of
from sparkwide.models.scope import Scope


def dense(
    scope: Scope,
    inputs: Sequence[tf.Tensor],
    units: int,
    *,
    bias: bool = True,
    glorot: bool = False,
    outputs: Columns = (),
) -> tf.Tensor:
    """Returns concat(inputs)·W + b:  a list of [rows, width] → [rows, units].

    Each input has its own part of W, so that only the narrow ones need be concatenated.
    `outputs` names the units, if they stand for the features.
    """
    _name_axes(scope, inputs, outputs)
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


def _name_axes(scope: Scope, inputs: Sequence[tf.Tensor], outputs: Columns) -> None:
    places = count()
    for index, x in enumerate(inputs):
        rows = columns_of(x) or _hidden(next(places), x.shape[-1])
        scope.name_axes(f"kernel{index}", rows, outputs, matrix="kernel")
    if outputs:
        scope.name_axes("bias", _hidden(0, 1), outputs)


def _hidden(place: int, width: int) -> Columns:
    return tuple(Column("hidden", place=place, unit=unit) for unit in range(width))
