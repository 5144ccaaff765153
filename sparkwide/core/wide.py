"""Runs steps of logistic regression with FTRL on arrays in the host's memory."""

import ctypes
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from sparkwide.core.library import address, call, contiguous


class Settings(ctypes.Structure):
    """FTRL's `learning_rate`, `l1` and `l2`, factors for the gradient and the loss, and a `shift` of every logit."""

    _fields_ = [(x, ctypes.c_float) for x in ("learning_rate", "l1", "l2", "gradient_scale", "loss_scale", "shift")]


ONE, NUMBER, SIGNED_LOG, IS_MISSING = range(4)
INPUT = np.dtype([("kind", "i4"), ("column", "i4"), ("mean", "f4"), ("deviation", "f4"), ("limit", "f4")])
"""Says how an input that has a slope is made from a column of numbers. Its kind is one of the four above."""


class Batches(NamedTuple):
    """The batches of several steps. A step uses its first `row_counts[step]` rows, and its items from `item_bounds`."""

    ids: np.ndarray
    """The single ids, as [steps, features, rows]."""
    offsets: np.ndarray
    """The table row at which each feature's ids start."""
    numbers: np.ndarray
    """The unscaled numbers, as [steps, columns, rows]. NaN means missing."""
    inputs: np.ndarray
    """An `INPUT` for each slope."""
    labels: np.ndarray
    weights: np.ndarray
    row_counts: np.ndarray
    item_bounds: np.ndarray
    item_ids: np.ndarray
    """The table row of each item of all the bags."""
    item_rows: np.ndarray
    """The row of its step's batch that each item belongs to."""
    item_values: np.ndarray


class _Addresses(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in ("size", "features", "columns", "input_count")] + [
        (name, ctypes.c_void_p) for name in Batches._fields
    ]


_KINDS: tuple[npt.DTypeLike, ...] = ("i4", "i4", "f4", INPUT, "f4", "f4", "i4", "i8", "i4", "i4", "f4")


def cells_of(count: int) -> np.ndarray:
    """Returns rows of zeros for a weight and FTRL's n and z. A fourth column belongs to the steps."""
    cells = np.zeros((count, 4), np.float32)
    cells[:, 3] = -0.0
    return cells


def run_steps(
    batches: Batches, steps: range, settings: Settings, table: np.ndarray, slopes: np.ndarray, *, learns: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each step's loss and weight as [steps, 2], and its predictions as [steps, rows].

    `table` and `slopes` come from `cells_of`. If the steps learn, they update both in place.
    """
    batches = Batches(*map(contiguous, batches, _KINDS))
    count, features, size = batches.ids.shape
    assert 0 <= steps.start <= steps.stop <= count
    columns, inputs = batches.numbers.shape[1], batches.inputs
    assert (batches.numbers.shape, len(inputs)) == ((count, columns, size), len(slopes))
    assert np.isin(inputs["column"][inputs["kind"] != ONE], range(columns)).all()
    values = features * size + len(slopes) + np.diff(batches.item_bounds).max()
    scratch, touched = np.empty((1 + len(inputs), size), np.float32), np.empty(values, np.uintp) if learns else None
    totals, predictions = np.empty((len(steps), 2), np.float32), np.empty((len(steps), size), np.float32)
    addresses = _Addresses(size, features, columns, len(inputs), *map(address, batches))
    arguments = addresses, steps.start, steps.stop, settings
    if call("run_wide_steps", *arguments, table, len(table), slopes, scratch, touched, predictions, totals):
        raise IndexError(f"An id lies outside its table of {len(table):,} rows.")
    return totals, predictions
