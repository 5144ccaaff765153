"""Defines a stack of hidden layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from sparkwide.models.backend import optimization_barrier, tf
from sparkwide.models.layers.activations import Activation
from sparkwide.models.layers.dense import dense
from sparkwide.models.layers.dropout import dropout
from sparkwide.models.layers.normalization import batch_norm
from sparkwide.models.scope import Scope


def feed_forward(
    scope: Scope,
    inputs: Sequence[tf.Tensor],
    units: Sequence[int],
    activation: Activation,
    dropout_rate: float | Sequence[float] = 0.0,
    normalize: bool = False,
    layer: Callable[..., tf.Tensor] = dense,
) -> list[tf.Tensor]:
    """Applies x ← dropout(activation(batch_norm(layer(x)))) once for each width in `units`.

    It maps a list of [rows, width] to a list of one [rows, units[-1]]. With no units, it returns the inputs unchanged.
    """
    rates = dropout_rate if isinstance(dropout_rate, Sequence) else [dropout_rate] * len(units)
    for index, (width, rate) in enumerate(zip(units, rates, strict=True)):
        inner = scope / f"hidden{index}"
        x = layer(inner, inputs, width, bias=not normalize)  # Batch norm would subtract a bias again.
        if normalize:
            x = batch_norm(inner / "norm", x)
        inputs = [dropout(inner, optimization_barrier(activation(inner, x)), rate)]
    return list(inputs)
