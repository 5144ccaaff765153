"""Tells copies of a row from rows that agree by chance, so that the split and the folds treat each kind correctly.

Copies come from upsampling or from a join that fanned out, and may have new row ids. They must share a split and a
fold, or the model is judged on what it has learned by heart. Rows that agree in a few small columns are separate
events, and must be split like any others. Two signs tell the kinds apart: copies agree in more than the frequencies of
their values can explain, and their labels never differ.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparkwide.storage.manifests import Record
from sparkwide.values import mixing
from sparkwide.values.column import Columns

_SAMPLE_VALUES, _LEAST_ROWS, _MOST_ROWS = 400_000, 2_000, 20_000
_ROWS_ALIKE = 20  # A batch adds at most this many rows with the same features to the sample.
_LEAST_EVIDENCE = 5  # To count as copies, at least this many sets must be expected to differ in label by chance.
_FEW_SETS, _MANY_VALUES = 100, 500
_COUNT, _HELD_OUT, _LABEL, _DIGESTS = range(4)


class Identity(Record):
    """Says which rows count as the same row when the job names no `split.key`."""

    columns: tuple[str, ...] = ()
    """Rows that agree in these columns stay together. If it is empty, all columns but the labels and weights count."""
    is_numbered: bool = False
    """Whether rows that agree in all columns are separate events, which are told apart by counting them."""
    is_hashed_by_spark: bool = False
    """Whether Spark's xxhash64 of a row decides its split. Only a migration sets this, and a warm start keeps it."""

    def __str__(self) -> str:
        if self.columns:
            return f"some rows are copies of others, with the same {', '.join(map(repr, self.columns[:5]))} and label"
        return "many rows agree by chance" if self.is_numbered else "rows that agree are copies"


@dataclass(frozen=True)
class Sampler:
    """Samples rows by their features, so that a row and its copies are taken or left together."""

    columns: Sequence[str]
    """The source's columns, except those that make up the labels and weights."""
    features: Sequence[str]
    """Those of the columns that the features read, without the job's keys."""
    rough_count: int

    @property
    def share(self) -> float:
        """The share of the distinct combinations of feature values that the sample takes."""
        size = min(max(_SAMPLE_VALUES // len(self.columns), _LEAST_ROWS), _MOST_ROWS)
        return min(size / max(self.rough_count, 1), 1.0)

    def __call__(self, columns: Columns, labels: np.ndarray, held_out: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Returns each distinct sampled row as its count, whether it is held out, and its label and column hashes."""
        features = columns.digest(self.features)
        taken = np.flatnonzero(wanted & (mixing.uniform(features) < self.share))
        parts = [features, held_out.astype(np.uint64), labels, *(columns[name].digest() for name in self.columns)]
        rows = np.column_stack([part[taken] for part in parts])
        _, firsts, counts = np.unique(mixing.mixed(rows.T, len(rows)), return_index=True, return_counts=True)
        order = np.argsort(rows[firsts, 0], kind="stable")
        rows, counts = rows[firsts[order]], counts[order]
        is_kept = np.arange(len(rows)) - rows[:, 0].searchsorted(rows[:, 0]) < _ROWS_ALIKE
        rows[:, _COUNT] = counts
        return rows[is_kept]


@dataclass(frozen=True)
class Sample:
    """The rows that a `Sampler` took from all batches, in which copies are looked for."""

    sampler: Sampler
    rows: np.ndarray
    """The sampler's results for all batches, as one array."""
    total: int
    """The number of rows that the sample was drawn from."""

    def identity(self, repeated_share: float) -> Identity:
        """Returns the `Identity` that suits the sampled rows.

        `repeated_share` is the share of rows that equal an earlier row of their batch.
        """
        if len(self.rows):
            for columns in filter(None, (self.sampler.features, self._without_row_ids)):
                twins = self._twins(columns)
                if twins.are_copies(among=twins.differ_elsewhere):
                    return Identity(columns=tuple(columns))
        is_whole = len(self.rows) and self.rows[:, _COUNT].sum() >= self.total
        if len(self.rows) < _FEW_SETS and not is_whole:  # The features have too few values to sample well.
            agree_by_chance = repeated_share >= 0.5
        else:
            agree_by_chance = self._twins(self.sampler.columns).are_separate_events
        return Identity(is_numbered=agree_by_chance)

    @property
    def copied_share(self) -> float:
        """The share of the held-out rows that are copies of training rows."""
        held_out = self.rows[:, _COUNT] * self.rows[:, _HELD_OUT]
        if not (held_out.any() and self._without_row_ids):
            return 0.0
        twins = self._twins(self._without_row_ids)
        held_out = np.bincount(twins.sets, held_out)
        is_divided = (held_out > 0) & (held_out < twins.sizes)
        return float(held_out[is_divided].sum() / held_out.sum()) if twins.are_copies(among=is_divided) else 0.0

    @cached_property
    def _without_row_ids(self) -> list[str]:
        columns = zip(self.sampler.columns, self.rows[:, _DIGESTS:].T, strict=True)
        return [name for name, digests in columns if len(np.unique(digests)) < self.rows[:, _COUNT].sum()]

    def _twins(self, columns: Sequence[str]) -> "_Twins":
        digests = self.rows[:, [_DIGESTS + self.sampler.columns.index(column) for column in columns]]
        return _Twins(self.rows, digests, self.total, self.sampler.share)


class _Twins:
    """The sets of sampled rows that agree in some columns. Each array has an entry for each set."""

    def __init__(self, rows: np.ndarray, digests: np.ndarray, total: int, sampled_share: float) -> None:
        keys, counts = mixing.mixed(digests.T, len(rows)), rows[:, _COUNT].astype(float)
        _, firsts, self.sets = np.unique(keys, return_index=True, return_inverse=True)
        self.sizes = sizes = np.bincount(self.sets, counts)

        def frequencies(values: np.ndarray) -> np.ndarray:
            places = np.unique(values, return_inverse=True)[1]
            return np.bincount(places, counts)[places[firsts]]

        def differ(values: np.ndarray) -> np.ndarray:
            return np.bincount(self.sets, values != values[firsts][self.sets]) > 0

        # A set is sampled as a whole, whereas only a share of the other rows with one of its values is sampled.
        shares = [(frequencies(x) - sizes) / counts.sum() + sizes / max(total, counts.sum()) for x in digests.T]
        self.is_surprising = total * np.prod(shares, axis=0) < (sizes - 1) / 2
        self._has_one_column = sum(np.ptp(digests, axis=0) > 0) == 1
        if self._has_one_column and len(sizes) > _MANY_VALUES:
            # A single column's frequencies explain any agreement. If it has many values, each one identifies a row.
            self.is_surprising = sizes <= _ROWS_ALIKE
        if (all_sets := len(sizes) / sampled_share) < _FEW_SETS and total > _ROWS_ALIKE * all_sets:
            # A few small columns agree more often than their frequencies say if one of them implies another.
            self.is_surprising[:] = False
        self.labels_differ = differ(rows[:, _LABEL])
        self.chance_to_differ = 1 - (frequencies(rows[:, _LABEL]) / counts.sum()) ** (sizes - 1)
        self.differ_elsewhere = differ(mixing.mixed(rows[:, _DIGESTS:].T, len(rows)))

    def are_copies(self, among: np.ndarray) -> bool:
        is_enough = self.chance_to_differ[among].sum() >= _LEAST_EVIDENCE
        return bool(is_enough and self._labels_agree(among) and self.is_surprising[among].mean() >= 0.5)

    @property
    def are_separate_events(self) -> bool:
        """Whether so many rows agree by chance that keeping them together would distort the split."""
        twins, rows = self.sizes > 1, self.sizes.sum()
        if not twins.any():
            return False
        if self._labels_agree(twins) and self.is_surprising[twins].mean() >= 0.5:
            return False
        explained, differing = (self.sizes[twins & x].sum() / rows for x in (~self.is_surprising, self.labels_differ))
        return bool(self._has_one_column or explained >= 0.05 or differing >= 0.3)

    def _labels_agree(self, among: np.ndarray) -> bool:
        return bool(self.labels_differ[among].sum() <= self.chance_to_differ[among].sum() / 5)
