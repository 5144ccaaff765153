"""Defines `Scope`, which gives layers their weights by name and tells them whether the model is training.

Layers are plain functions, and hold no state.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from sparkwide.models.backend import tf
from sparkwide.models.columns import Axes, Columns


class Parameter(NamedTuple):
    variable: tf.Variable
    part: str | None
    """The part whose optimizer updates the variable: "wide", "layers", or None if no optimizer does."""


@dataclass(frozen=True)
class ForwardContext:
    """The facts about a training step that the layers of one replica need."""

    step: tf.Tensor
    first_row: int
    """The position in the global batch at which this replica's rows start."""
    mask: tf.Tensor
    """A mask of [rows] that is 1 for a real row and 0 for padding."""
    group_rows: int
    """Normalization takes its statistics over groups of this many rows."""
    statistics: dict[str, tf.Tensor] = field(default_factory=dict)
    """The sum of each moving statistic over this replica's rows. The layers fill it in."""
    penalties: list[tf.Tensor] = field(default_factory=list)
    """The regularization losses of a user's network, which adds them here."""


@dataclass(frozen=True)
class Scope:
    """A namespace for weights, in which `scope / "name"` is a nested scope.

    Checkpoints store a parameter under its path, so paths must not change.
    """

    seed: int
    dtype: tf.DType
    initializer: str = "auto"
    init_scale: float = 0.01
    parameters: dict[str, Parameter] = field(default_factory=dict)
    axes: dict[str, Axes] = field(default_factory=dict)
    """The axes of those parameters whose shape may depend on the features."""
    path: str = ""
    part: str = "layers"
    training: ForwardContext | None = None
    """The context of the training step, or None when validating or scoring."""

    def __truediv__(self, name: str) -> Scope:
        return replace(self, path=f"{self.path}{name}/")

    def weight(
        self, name: str, shape: Sequence[int], initial: float | Callable[[np.random.Generator], Any] = 0.0
    ) -> tf.Tensor:
        """Returns the weight of this name. It is created on first use, with randomness from the seed and its path."""
        return tf.cast(self._variable(name, shape, initial, self.part), self.dtype)

    def kernel(self, name: str, shape: tuple[int, int], fan_in: int | None = None, glorot: bool = False) -> tf.Tensor:
        """Returns a weight matrix that starts as `initializer` says.

        "auto" is uniform in ±√(6 / (fan in + fan out)), after Glorot.
        """
        scale, bound = self.init_scale, math.sqrt(6 / ((fan_in or shape[0]) + shape[1]))
        draws: dict[str, Callable[[np.random.Generator], Any]] = {
            "auto": lambda random: random.uniform(-bound, bound, shape),
            "normal": lambda random: random.normal(0, scale, shape),
            "uniform": lambda random: random.uniform(-scale, scale, shape),
            "constant": lambda _: scale,
        }
        return self.weight(name, shape, draws["auto" if glorot else self.initializer])

    def name_axes(self, name: str, rows: Columns, units: Columns = (), matrix: str | None = None) -> None:
        """Notes which columns a weight reads and writes. By default, the weight is a whole matrix."""
        self.axes[self.path + name] = Axes(self.path + (matrix or name), rows, units)

    def constant(self, name: str, shape: Sequence[int], draw: Callable[[np.random.Generator], Any]) -> tf.Tensor:
        """Returns random values that are stored with the weights, and that no optimizer updates."""
        return tf.cast(self._variable(name, shape, draw, None), self.dtype)

    def statistic(self, name: str, width: int, initial: float) -> tf.Variable:
        """Returns the variable of a moving average, which no optimizer updates."""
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
