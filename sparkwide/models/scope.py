"""Layers are plain functions. A `Scope` hands them their weights by name, and tells them where they are."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from sparkwide.models.backend import tf


class Parameter(NamedTuple):
    variable: tf.Variable
    part: str | None
    """Whose optimizer moves it: "wide", "layers", or None for statistics."""


@dataclass(frozen=True)
class ForwardContext:
    """What layers know of a training step, on one replica."""

    step: tf.Tensor
    first_row: int
    """Where this replica's rows start in the global batch."""
    mask: tf.Tensor
    """[rows]: 1, or 0 for padding."""
    group_rows: int
    """Normalization takes its statistics over groups of this many rows."""
    statistics: dict[str, tf.Tensor] = field(default_factory=dict)
    """Filled by layers: for each moving statistic, its sum over this replica's rows."""
    penalties: list[tf.Tensor] = field(default_factory=list)
    """Filled by a user's network: its regularization losses."""


@dataclass(frozen=True)
class Scope:
    """`scope / "name"` is a scope within it. Checkpoints store a parameter under its path, so paths must not change."""

    seed: int
    dtype: tf.DType
    initializer: str = "auto"
    init_scale: float = 0.01
    parameters: dict[str, Parameter] = field(default_factory=dict)
    path: str = ""
    part: str = "layers"
    training: ForwardContext | None = None
    """None when validating or scoring."""

    def __truediv__(self, name: str) -> Scope:
        return replace(self, path=f"{self.path}{name}/")

    def weight(
        self, name: str, shape: Sequence[int], initial: float | Callable[[np.random.Generator], Any] = 0.0
    ) -> tf.Tensor:
        """Made on first use, from the seed and its path alone."""
        return tf.cast(self._variable(name, shape, initial, self.part), self.dtype)

    def kernel(self, name: str, shape: tuple[int, int], fan_in: int | None = None, glorot: bool = False) -> tf.Tensor:
        """A matrix that starts as `initializer` says. "auto" is uniform in ±√(6 / (fan in + fan out)), after Glorot."""
        scale, bound = self.init_scale, math.sqrt(6 / ((fan_in or shape[0]) + shape[1]))
        draws: dict[str, Callable[[np.random.Generator], Any]] = {
            "auto": lambda random: random.uniform(-bound, bound, shape),
            "normal": lambda random: random.normal(0, scale, shape),
            "uniform": lambda random: random.uniform(-scale, scale, shape),
            "constant": lambda _: scale,
        }
        return self.weight(name, shape, draws["auto" if glorot else self.initializer])

    def statistic(self, name: str, width: int, initial: float) -> tf.Variable:
        """A moving average, which no optimizer moves."""
        return self._variable(name, [width], initial, None)

    def _variable(self, name: str, shape: Sequence[int], initial: Any, part: str | None) -> tf.Variable:
        path = self.path + name
        if path not in self.parameters:
            if callable(initial):
                initial = initial(np.random.default_rng([self.seed, *path.encode()]))
            with tf.init_scope():
                variable = tf.Variable(np.broadcast_to(np.float32(initial), shape), trainable=part is not None)
            self.parameters[path] = Parameter(variable, part)
        return self.parameters[path].variable
