"""Reads each row's labels and weights.

A row counts for a label if it has the label and a weight above zero. Where it does not count, the label is null and
the weight is zero from here on, so that nothing later can depend on what the row held.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.config import Job, Label
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import LARGEST_NUMBER
from sparkwide.tasks import Target
from sparkwide.values import mixing
from sparkwide.values.column import Column, Columns


class Outcome(NamedTuple):
    """The values and weights of one label in a batch of rows."""

    column: Column
    """The label's raw values in the rows that count."""
    labels: pa.Array
    weights: np.ndarray
    """The weights as the job gives them, which a missing label does not change."""

    @property
    def is_known(self) -> np.ndarray:
        return np.asarray(self.labels.is_valid())


@dataclass(frozen=True)
class Outcomes:
    """Reads every label of a batch of rows when it is called."""

    targets: Sequence[Target]
    settings: Sequence[Label]
    may_be_missing: bool
    """Whether a label may be missing, as it may under `[[labels]]`. Otherwise a missing label makes a bad row."""

    @classmethod
    def of(cls, job: Job, encoder: Encoder) -> "Outcomes":
        return cls(encoder.targets, job.every_label, may_be_missing=bool(job.labels))

    def __call__(self, columns: Columns) -> list[Outcome]:
        return [self._read(columns, *pair) for pair in zip(self.targets, self.settings, strict=True)]

    def digest(self, columns: Columns, found: Sequence[Outcome]) -> np.ndarray:
        """Returns a hash of each row's labels."""
        return mixing.mixed((x.column.holding(x.labels).digest() for x in found), len(columns))

    def _read(self, columns: Columns, target: Target, settings: Label) -> Outcome:
        column, weights = columns[settings.column], _weights(columns, settings)
        counts = weights > 0
        if self.may_be_missing:
            counts &= ~column.is_missing(marks=not target.COUNTS_CLASSES)
        if counts.all():
            return Outcome(column, target.read(column, settings), weights)
        counted = column.only(np.flatnonzero(counts))
        labels = target.read(counted, settings).take(pa.array(np.cumsum(counts) - 1, mask=~counts))
        return Outcome(counted, labels, weights)


def _weights(columns: Columns, settings: Label) -> np.ndarray:
    if not settings.weight:
        return np.ones(len(columns))
    weights = (column := columns[settings.weight]).numbers()
    is_wrong = pc.or_(pc.less(weights, 0), pc.greater(weights, LARGEST_NUMBER)).fill_null(True)
    column.flag(is_wrong, "the weight, which must be finite and not negative")
    return np.asarray(pc.if_else(is_wrong, 0.0, weights))
