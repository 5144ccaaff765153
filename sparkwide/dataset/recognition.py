"""Samples a partition's row hashes, so that the driver can tell whether two partitions share rows.

A row is sampled by its hash, so a row that two partitions share is in both samples or in neither.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from sparkwide.core.ids import KeyIndex
from sparkwide.dataset.key_columns import LABEL_HASH, ROW_HASHES

SAMPLED_ROWS = 30_000
SCHEMA = pa.schema({"kind": "int64", "hash": "int64", "label": "int64", "rows": "int64"})
"""Each distinct sampled hash, with its index in `ROW_HASHES`, one of its rows' labels, and its number of rows."""
_LEAST_EVIDENCE = 5  # Labels say something only if at least this many would differ by chance.


def sampled(rows: pa.RecordBatch, share: float) -> pa.Table:
    """Returns the sample of some stored rows."""
    parts = []
    for kind, name in enumerate(ROW_HASHES):
        taken = rows.select([name, LABEL_HASH]).filter(_is_sampled(rows[name].to_numpy(), share))
        parts.append(pa.table([np.full(len(taken), kind), *taken.columns, np.ones(len(taken), np.int64)], SCHEMA))
    return merged(parts)


def merged(samples: Iterable[pa.Table]) -> pa.Table:
    whole = pa.concat_tables([SCHEMA.empty_table(), *samples])
    distinct = whole.group_by(["kind", "hash"], use_threads=False).aggregate([("label", "min"), ("rows", "sum")])
    return distinct.rename_columns(SCHEMA.names).sort_by([("kind", "ascending"), ("hash", "ascending")])


def _is_sampled(hashes: np.ndarray, share: float) -> np.ndarray:
    return hashes & 0xFFFFFFFF < share * 2**32


@dataclass(frozen=True)
class HashSample:
    """The sampled hashes of one kind in one partition, in ascending order."""

    kind: int
    share: float
    hashes: np.ndarray
    labels: np.ndarray
    rows: np.ndarray

    @classmethod
    def each(cls, sample: pa.Table, share: float) -> list["HashSample"]:
        kinds, *columns = (column.to_numpy() for column in sample.columns)
        return [cls(kind, share, *(column[kinds == kind] for column in columns)) for kind in range(len(ROW_HASHES))]

    def thinned(self, share: float) -> "HashSample":
        """Returns the part of the sample that a partition with a lower `share` has sampled too."""
        taken = _is_sampled(self.hashes, share)
        return HashSample(self.kind, min(share, self.share), self.hashes[taken], self.labels[taken], self.rows[taken])

    def also_in(self, other: "HashSample") -> np.ndarray:
        """Returns which of the hashes belong to rows that the other partition holds too.

        None do if chance explains the matches, as it does for rows of a few small columns. Rows that differ in some
        column are the same rows only if their labels agree.
        """
        places = other._index.find(self.hashes, len(other.hashes))
        if not (found := places < len(other.hashes)).any():
            return found
        chance = min(self._chance_matches(other), other._chance_matches(self))
        is_beyond_chance = found.sum() > 2 * chance + 3 * chance**0.5
        return found & (is_beyond_chance and (not self.kind or _agree(self.labels[found], other.labels[places[found]])))

    def _chance_matches(self, other: "HashSample") -> float:
        """Bounds the matches that independent rows would give, by how often this partition's own rows agree."""
        ours, theirs = self.thinned(other.share).rows, other.thinned(self.share).rows
        return float(2 * np.count_nonzero(ours > 1) * max(theirs.sum() / ours.sum(), 1))

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex(self.hashes)


def _agree(ours: np.ndarray, theirs: np.ndarray) -> bool:
    shares = np.unique(np.append(ours, theirs), return_counts=True)[1] / (2 * len(ours))
    by_chance = len(ours) * (1 - shares @ shares)
    return bool(by_chance >= _LEAST_EVIDENCE and np.count_nonzero(ours != theirs) <= by_chance / 5)
