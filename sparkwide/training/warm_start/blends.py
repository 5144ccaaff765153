"""Expresses each input column of a warm-started model through the columns of the model that it continues."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sparkwide.encodings.numeric import Conversion, Scaling
from sparkwide.models.columns import Column, Columns

Blend = dict[Column, float]
"""A weighted sum of rows of an earlier matrix, by the columns that they read."""


@dataclass(frozen=True)
class Blends:
    """Says how to make the rows of a matrix from those of the earlier model's, so that its product stays the same.

    If a number's scaling changed, its earlier value was slope·z + shift·(1 − missing). So its row is multiplied by the
    slope, and shift times that row is added to the layer's bias and subtracted from the row of its missing flag.
    """

    names: Mapping[str, str]
    """The earlier name of each feature that is not new."""
    scalings: Mapping[Column, Scaling]
    earlier_scalings: Mapping[Column, Scaling]

    def earlier(self, column: Column) -> Column | None:
        """Returns the same column of the earlier model, or None if its feature is new."""
        if column.role == "hidden":
            return column
        return column._replace(feature=self.names[column.feature]) if column.feature in self.names else None

    def row(self, column: Column) -> Blend | None:
        """Returns the blend that gives a column's row, which may be empty. With None, the row starts as a cold one."""
        was, conversion = self.earlier(column), self._conversion(column)
        if column.role == "bin":  # The layers after a new curve start at zero, and could not learn if it did too.
            return self._bin(column, was, conversion) if was and conversion else None
        if was is None:
            return {}
        if column.role == "number":
            return {was: conversion.slope} if conversion else {}
        if column.role == "curve":
            return {was: 1.0} if conversion else {}
        if column.role == "missing":  # A vector has one flag for all its numbers.
            shifts = self.bias(tuple(x for x in self.scalings if x.feature == column.feature))
            return {was: 1.0} | {number: -shift for number, shift in shifts.items()}
        return {was: 1.0}

    def bias(self, columns: Columns) -> Blend:
        """Returns the blend to add to the bias of a layer that reads these columns."""
        changes = ((self.earlier(x), self._conversion(x)) for x in columns if x.role == "number")
        return {was: conversion.shift for was, conversion in changes if was and conversion and conversion.shift}

    def _conversion(self, column: Column) -> Conversion | None:
        number = _number(column)
        if number in self.scalings and (was := self.earlier(number)) and was in self.earlier_scalings:
            return self.scalings[number].conversion_to(self.earlier_scalings[was])
        return None

    def _bin(self, column: Column, was: Column, conversion: Conversion) -> Blend | None:
        """A bin's row is the curve's rise over it, and so takes from each earlier bin the share that it covers."""
        earlier = np.array(self.earlier_scalings[_number(was)].quantiles)
        if len(earlier) < 2:
            return None
        ends = np.array(self.scalings[_number(column)].quantiles[column.unit : column.unit + 2])
        if len(ends) < 2:  # The row only pads this number's bins to the count of another's.
            return {was: 1.0}
        start, end = ends * conversion.slope + conversion.shift
        shares = (np.minimum(end, earlier[1:]) - np.maximum(start, earlier[:-1])) / np.diff(earlier)
        return {was._replace(unit=unit): share for unit, share in enumerate(shares.round(9).tolist()) if share > 0}


def _number(column: Column) -> Column:
    return Column("number", column.feature, column.place)
