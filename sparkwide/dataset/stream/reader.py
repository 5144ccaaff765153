"""Opens an encoded split as a Petastorm reader, for users who write their own training loop."""

import itertools
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkwide.dataset.encoded import SPLITS, Encoded
from sparkwide.dataset.stream import bridge
from sparkwide.dataset.stream.groups import RowGroups
from sparkwide.encodings.spec import PADDING
from sparkwide.errors import JobError, suggestion
from sparkwide.storage.location import Location
from sparkwide.storage.publishing import reading

bridge.restore_numpy_aliases()


class _Piece(NamedTuple):
    epoch: int
    group: int
    rows: range


def open_reader(
    encoded: str | os.PathLike[str],
    split: str = "train",
    *,
    batch_size: int = 1024,
    num_epochs: int | None = 1,
    seed: int | None = None,
    cur_shard: int = 0,
    shard_count: int = 1,
    workers_count: int = 2,
) -> bridge.Reader:
    """Opens encoded rows as a Petastorm `Reader`, which yields named tuples of NumPy arrays. Use it in a `with` block.

    There is a field for each feature, then `label` and `weight`. A bag is as wide as the longest in its batch, and is
    padded with -1. Its items' weights are padded with 0. The reader's `id_counts` maps each field that holds ids to its
    number of ids.

    Args:
        encoded: The folder that `sparkwide encode` wrote, such as WORKDIR/encoded. A path or URI.
        split: "train", "valid" or "test".
        batch_size: The most rows in a batch. The last batch of each row group has fewer.
        num_epochs: The number of passes over the rows, or None to repeat without end.
        seed: Shuffles the row groups, and the rows of each, anew every epoch. Without it, the order is the stored one.
        cur_shard: Which of the shards to read, from 0.
        shard_count: The number of shards. They have no row in common, and differ in size by at most one row.
        workers_count: The number of threads that read. They do not change the order.
    """
    if split not in SPLITS:
        raise JobError(f"There is no split {split!r}. {suggestion(split, SPLITS)}")
    if min(batch_size, workers_count, 1 if num_epochs is None else num_epochs) < 1 or (seed or 0) < 0:
        raise JobError("batch_size, num_epochs and workers_count must be at least 1, and seed at least 0.")
    if not 0 <= cur_shard < shard_count:
        raise JobError(f"cur_shard is {cur_shard}, but must be at least 0 and below shard_count, {shard_count}.")
    data = Encoded.open(Location.of(encoded))
    if data.rows(split) < shard_count:
        raise JobError(f"The {split} split of {data.root} has {data.rows(split)} rows for {shard_count} shard(s).")
    data.verify(split)
    groups, epochs = RowGroups(data, split), itertools.count()
    shard = _shard(groups.sizes, cur_shard, shard_count)

    def shuffled(count: int, *keys: int) -> np.ndarray:
        return np.arange(count) if seed is None else np.random.default_rng((seed, *keys)).permutation(count)

    def pieces() -> Iterator[_Piece]:
        for epoch in itertools.islice(epochs, num_epochs):
            yield from (_Piece(epoch, *shard[index]) for index in shuffled(len(shard), epoch))

    def load(piece: _Piece) -> Iterator[Any]:
        rows = groups.rows(piece.group).take(piece.rows.start + shuffled(len(piece.rows), piece.epoch, piece.group + 1))
        for start in range(0, len(rows), batch_size):
            batch = rows.slice(start, batch_size)
            yield groups.schema.make_namedtuple(**{name: _dense(batch[name]) for name in batch.column_names})

    reader = bridge.Reader(groups.schema, pieces, load, workers_count)
    reader.resources.enter_context(reading(data.root))
    reader.id_counts = {f.stored: f.size for f in data.encoder.features if f.kind in ("id", "bag")}
    return reader


def _shard(sizes: list[int], index: int, count: int) -> list[tuple[int, range]]:
    """Returns one of `count` equal parts of all rows, as its row groups and its range of rows within each."""
    first, last = (sum(sizes) * edge // count for edge in (index, index + 1))
    starts = itertools.accumulate(sizes, initial=0)
    cuts = (range(max(first - start, 0), min(last - start, size)) for start, size in zip(starts, sizes, strict=False))
    return [(group, rows) for group, rows in enumerate(cuts) if rows]


def _dense(column: pa.Array) -> np.ndarray:
    if not pa.types.is_nested(column.type):
        return column.to_numpy(zero_copy_only=False, writable=True)
    lengths, items = column.value_lengths().fill_null(0).to_numpy(), column.flatten().to_numpy(zero_copy_only=False)
    result = np.full((len(column), lengths.max(initial=1)), PADDING if items.dtype.kind == "i" else 0, items.dtype)
    result[np.arange(result.shape[1]) < lengths[:, None]] = items
    return result
