"""Defines piecewise-linear embeddings of numbers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sparkwide.models.backend import tf
from sparkwide.models.columns import Columns, Role, columns_of, named
from sparkwide.models.scope import Scope


def piecewise_linear(scope: Scope, x: tf.Tensor, edges: Sequence[Sequence[float]], width: int) -> tf.Tensor:
    """Embeds each number as Σ clip((x − eₖ) / (eₖ₊₁ − eₖ), 0, 1)·wₖ, where eₖ are that number's edges.

    It maps [rows, numbers] to [rows, numbers × width].
    Like buckets it can give a number's effect any shape, and unlike them it gives similar values similar embeddings.
    Gorishniy, Rubachev and Babenko, "On Embeddings for Numerical Features in Tabular Deep Learning", 2022.
    """
    bins = max(map(len, edges)) - 1
    starts, slopes = np.zeros((2, len(edges), 1, bins), np.float32)
    for number, own in enumerate(edges):
        starts[number, 0, : len(own) - 1], slopes[number, 0, : len(own) - 1] = own[:-1], 1 / np.diff(own).clip(1e-6)
    centres = (slopes > 0).astype(np.float32) / 2
    filled = tf.clip_by_value((tf.cast(tf.transpose(x), tf.float32)[..., None] - starts) * slopes, 0, 1) - centres
    shape = (len(edges), bins, width)
    kernel = scope.weight("kernel", shape, lambda random: random.uniform(-1, 1, shape) / np.sqrt(bins))
    scope.name_axes("kernel", _for_each_number(x, "bin", bins))
    curves = tf.transpose(tf.cast(filled, x.dtype) @ kernel, [1, 0, 2])
    return named(tf.reshape(curves, [-1, len(edges) * width]), _for_each_number(x, "curve", width))


def _for_each_number(x: tf.Tensor, role: Role, units: int) -> Columns:
    return tuple(number._replace(role=role, unit=unit) for number in columns_of(x) for unit in range(units))
