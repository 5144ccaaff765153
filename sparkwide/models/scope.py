"""Layers are plain functions. A `Scope` hands them their weights by name, and tells them where they are."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from sparkwide.config import Model


class Parameter(NamedTuple):
    variable: tf.Variable
    part: str | None
    """Whose optimizer moves it: "wide", "layers", or None for statistics."""


@dataclass(frozen=True)
class Pass:
    """A training step, as one replica sees it."""

    step: tf.Tensor
    first_row: int
    """Where this replica's rows start in the global batch."""
    real: tf.Tensor
    """[rows]: 1, or 0 for padding."""
    group_rows: int
    statistics: dict[str, tf.Tensor] = field(default_factory=dict)
    """Filled by layers: for each moving statistic, its sum over this replica's real rows."""
    penalties: list[tf.Tensor] = field(default_factory=list)
    """Filled by a user's network: its regularization losses."""


@dataclass(frozen=True)
class Scope:
    model: Model
    seed: int
    dtype: tf.DType
    parameters: dict[str, Parameter] = field(default_factory=dict)
    objects: dict[str, Any] = field(default_factory=dict)
    path: str = ""
    part: str = "layers"
    training: Pass | None = None

    def __truediv__(self, name: str) -> "Scope":
        return replace(self, path=f"{self.path}{name}/")

    def weight(
        self, name: str, shape: Sequence[int], initial: float | Callable[[np.random.Generator], Any] = 0.0
    ) -> tf.Tensor:
        """Made on first use, from the seed and its name alone."""
        return tf.cast(self._variable(name, shape, initial, self.part), self.dtype)

    def kernel(self, name: str, shape: tuple[int, int], fan_in: int | None = None, glorot: bool = False) -> tf.Tensor:
        scale, bound = self.model.init_scale, math.sqrt(6 / ((fan_in or shape[0]) + shape[1]))
        draws: dict[str, Callable[[np.random.Generator], Any]] = {
            "auto": lambda random: random.uniform(-bound, bound, shape),
            "normal": lambda random: random.normal(0, scale, shape),
            "uniform": lambda random: random.uniform(-scale, scale, shape),
            "constant": lambda _: scale,
        }
        return self.weight(name, shape, draws["auto" if glorot else self.model.initializer])

    def statistic(self, name: str, width: int, initial: float) -> tf.Variable:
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
