"""Packs whole groups of rows into lists of one size, for ranking.

A group's rows lie together in their file. Batches, their shards and their shuffling all work on whole lists, so no
group is ever divided.
"""

import numpy as np
import pyarrow as pa

from sparkwide.dataset.batch import PLACE_IN_GROUP
from sparkwide.encodings.encoder import GROUP, Encoder
from sparkwide.errors import DataError

LARGEST_GROUP = 4096


def list_size_for(largest_group: int, column: str | None) -> int:
    """Returns a power of two that is at least twice the largest group, so that lists are at least half full."""
    if largest_group > LARGEST_GROUP:
        raise DataError(
            f"A group of {column!r} has {largest_group:,} rows, and ranking takes {LARGEST_GROUP:,}. "
            "Choose a finer group, such as a user's day, or leave that one out with where."
        )
    return 1 << (2 * largest_group - 1).bit_length()


def group_ends(rows: pa.RecordBatch) -> np.ndarray:
    return np.append(np.flatnonzero(np.diff(rows[GROUP].to_numpy())) + 1, len(rows))


def list_ends(rows: pa.RecordBatch, size: int) -> np.ndarray:
    """Returns the row index at which each list ends. Each list takes as many of the next groups as fit."""
    groups, ends = group_ends(rows), [0]
    while ends[-1] < len(rows):
        ends.append(groups[groups.searchsorted(ends[-1] + size, "right") - 1])
    return np.array(ends[1:])


def in_lists(encoder: Encoder, rows: pa.RecordBatch) -> pa.RecordBatch:
    """Returns the rows packed into lists of `encoder.list_size`, with each row's position in its group.

    A list is padded with copies of its last row that have weight zero, so the padding touches no other table row.
    """
    ends, groups = list_ends(rows, encoder.list_size), group_ends(rows)
    wanted = np.append(0, ends[:-1])[:, None] + np.arange(encoder.list_size)
    taken, is_real = np.minimum(wanted, ends[:, None] - 1).ravel(), (wanted < ends[:, None]).ravel()
    places = taken - np.append(0, groups)[groups.searchsorted(taken, "right")]
    columns = dict(zip(rows.schema.names, rows.take(taken).columns, strict=True))
    columns |= {t.stored_weight: columns[t.stored_weight].to_numpy() * is_real for t in encoder.targets}
    return pa.record_batch(columns | {PLACE_IN_GROUP: np.where(is_real, places, -1)})
