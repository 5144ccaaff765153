"""Builds a chunk of batches from stored rows. Each single value is copied once, from Arrow's buffer to its place."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkwide.core.columns import ColumnViews
from sparkwide.core.library import contiguous
from sparkwide.dataset.batch import Batch, Ragged
from sparkwide.encodings.encoder import Encoder
from sparkwide.tasks.batching import PLACE_IN_GROUP


class Chunk(NamedTuple):
    """Stacks consecutive batches, so that every array's shape starts with [steps, shard.size].

    Padding rows have weight 0. Bags are `Ragged`, with the steps' rows end to end.
    """

    steps: range
    batches: Batch
    row_counts: np.ndarray


class StoredRows:
    """The rows of a row group, where Arrow has put them."""

    def __init__(self, encoder: Encoder, rows: pa.RecordBatch) -> None:
        self.rows = rows
        ids = [f.stored for f in encoder.scalars] + [PLACE_IN_GROUP] * (encoder.list_size > 1)
        numbers = [f.stored for f in encoder.numbers] + [*encoder.label_columns]
        numbers += [target.stored_weight for target in encoder.targets]
        kinds = [(name, np.int32) for name in ids] + [(name, np.float32) for name in numbers]
        arrays = [contiguous(rows[name].to_numpy(zero_copy_only=False), kind) for name, kind in kinds]
        self.singles = ColumnViews(arrays)


class ChunkBuilder:
    """Fills the arrays of one chunk. A place in them is `step * size + position`."""

    def __init__(self, encoder: Encoder, steps: int, size: int) -> None:
        shape = (steps, size)
        self._batches = batches = Batch(
            # Ids and numbers lie in memory one feature at a time, as they do in Parquet.
            ids=np.empty((steps, len(encoder.scalars), size), np.int32).swapaxes(1, 2),
            numbers=np.empty((steps, len(encoder.numbers), size), np.float32).swapaxes(1, 2),
            bags={},
            values={},
            vectors={f.stored: np.empty((*shape, f.width), np.float32) for f in encoder.vectors},
            labels={name: np.empty(shape, np.float32) for name in encoder.label_columns},
            weights={target.stored: np.empty(shape, np.float32) for target in encoder.targets},
            group=np.empty(shape, np.int32) if encoder.list_size > 1 else None,
        )
        ids = [*batches.ids.transpose(2, 0, 1), *[batches.group] * (encoder.list_size > 1)]
        numbers = [*batches.numbers.transpose(2, 0, 1), *batches.labels.values(), *batches.weights.values()]
        self._singles = ColumnViews(ids + numbers)  # They are in the order of `StoredRows.singles`.
        self._lists = encoder.lists
        self._taken: dict[str, list[Ragged]] = {x: [] for f in self._lists for x in (f.stored, f.stored_values) if x}
        self._places: list[np.ndarray] = []

    def add(self, source: StoredRows, rows: np.ndarray, places: np.ndarray) -> None:
        self._singles.fill(places, source.singles, rows)
        for name, vectors in self._batches.vectors.items():
            width = vectors.shape[-1]
            vectors.reshape(-1, width)[places] = Ragged.of(source.rows[name]).items.reshape(-1, width)[rows]
        for name, taken in self._taken.items():
            taken.append(Ragged.of(source.rows[name].take(rows)))
        self._places.append(places)

    def chunk(self, steps: range, row_counts: np.ndarray) -> Chunk:
        """Returns the chunk, in which each step's rows after the first `row_counts[step]` are padding."""
        batches, (count, size) = self._batches, self._batches.ids.shape[:2]
        for step in np.flatnonzero(row_counts < size).tolist():
            batches.map(lambda array, padding=np.s_[step, row_counts[step] :]: array[padding].fill(0))
        if self._lists:
            origins = np.full(count * size, -1)  # Each place gets the index of its row among the added rows.
            places = np.concatenate([np.empty(0, np.int32), *self._places])
            origins[places] = np.arange(len(places))
        for feature in self._lists:
            batches.bags[feature.stored] = Ragged.gather(self._taken[feature.stored], origins, np.int32)
            if feature.stored_values:
                batches.values[feature.stored] = Ragged.gather(self._taken[feature.stored_values], origins, np.float32)
        return Chunk(steps, batches, row_counts)
