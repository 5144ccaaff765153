"""Names the columns of a network's inputs, so that a warm start can find their weights after the features change.

A tensor carries its columns' names as an attribute, in the way that a Keras tensor carries its mask. A layer that
multiplies it by a matrix notes those names as the matrix's `Axes`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from sparkwide.models.backend import tf

Role = Literal["embedding", "interest", "number", "missing", "bin", "curve", "hidden"]


class Column(NamedTuple):
    role: Role
    """What the column holds.

    An "interest" is the result of attending to a history. A "curve" is the piecewise-linear embedding of a number,
    which is made from its "bin" columns. A "hidden" column belongs to no feature.
    """
    feature: str = ""
    place: int = 0
    """Which of the feature's numbers, or which of a layer's hidden inputs, the column belongs to."""
    unit: int = 0


Columns = tuple[Column, ...]


class Axes(NamedTuple):
    """Says which columns a weight reads and writes."""

    matrix: str
    """The path of the matrix of which the weight is a block of rows. A row may move between a matrix's blocks."""
    rows: Columns
    """The column that each row reads. All axes but the last count as rows."""
    units: Columns = ()
    """The column that each unit writes, if the layer's outputs stand for the features as its inputs do."""


def units_of(role: Role, widths: Mapping[str, int]) -> Columns:
    """Returns the columns of features that lie side by side, each with its width."""
    return tuple(Column(role, name, unit=unit) for name, width in widths.items() for unit in range(width))


def named(x: tf.Tensor, columns: Iterable[Column]) -> tf.Tensor:
    x.sparkwide_columns = tuple(columns)
    return x


def columns_of(x: tf.Tensor) -> Columns:
    """Returns the names of a tensor's columns, which are empty if it has none."""
    return getattr(x, "sparkwide_columns", ())


def concatenated(xs: Sequence[tf.Tensor]) -> tf.Tensor:
    """Joins named tensors of [rows, width] side by side, and keeps their names."""
    return named(tf.concat(xs, axis=1), (column for x in xs for column in columns_of(x)))
