"""The host's part of a step: from a stream's chunks to arrays of fixed shapes on the device."""

from collections.abc import Generator, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from sparkwide.dataset.batch import Batch
from sparkwide.dataset.stream.batches import Chunk, Stream
from sparkwide.dataset.stream.prefetch import prefetch
from sparkwide.encodings.spec import PADDING
from sparkwide.training.capacities import Capacities
from sparkwide.training.deduplication import Deduplicator, Lookups
from sparkwide.training.replica import Replica


class Feed(NamedTuple):
    """What has the same shape in every chunk. Each array starts with [steps]."""

    batch: Batch
    """Without its ids, for which the inverses stand in, and without packed bags. Numbers lie a feature at a time."""
    row_counts: tf.Tensor
    inverses: list[tf.Tensor]
    """By space."""


class Items(NamedTuple):
    """Of a packed bag."""

    ids: Any
    row_ids: Any
    values: dict[str, Any]
    """As in a batch, so empty unless the items have weights."""
    inverses: dict[int, Any]
    """By space."""


class Prepared(NamedTuple):
    chunk: Chunk
    feed: Feed
    lookups: list[Lookups]
    items: dict[str, Items]
    """With an array for each step in each field."""


class Span(NamedTuple):
    """Consecutive steps of a chunk that one compiled shape serves."""

    steps: range
    compiles: bool
    feed: Feed
    first: int
    """The chunk's step with which `unique` and `items` start."""
    unique: list[tf.Tensor]
    """By space, [owners, steps, capacity]."""
    items: dict[str, Items]
    """[steps, capacity] in each field."""


def to_device(array: np.ndarray) -> tf.Tensor:
    """TensorFlow keeps every int32 tensor on the host, so ids travel as uint32 until they are under XLA."""
    return tf.constant(array.view(np.uint32) if array.dtype == np.int32 else array)


def as_int32(structure: Any) -> Any:
    """Undoes that, within a compiled function."""
    return tf.nest.map_structure(
        lambda x: tf.cast(x, tf.int32) if x is not None and x.dtype in (tf.uint32, tf.int64) else x, structure
    )


class Feeder:
    def __init__(self, replica: Replica, stream: Stream) -> None:
        self._stream, self._group, self._layout = stream, replica.group, replica.training.layout
        self._encoder = stream.encoded.encoder
        self.deduplicators = [Deduplicator(self._encoder, space, replica.shards) for space in self._layout.spaces]
        self.capacities = Capacities()
        self._compiled: set[tuple[int, ...]] = set()

    @cached_property
    def _packed(self) -> dict[str, list[str]]:
        """Each bag that is packed, with all whose items must line up with its own."""
        by_name, histories = self._encoder.by_name, self._layout.histories
        together = [next((names for names in histories if f.name in names), [f.name]) for f in self._encoder.lists]
        groups = [[by_name[name].stored for name in names] for names in together]
        return {name: group for group in groups if self._stream.uneven_bags.keys() & group for name in group}

    def prepare(self, chunks: Generator[Chunk, None, None]) -> Generator[Prepared, None, None]:
        """What needs no other replica, and so runs ahead on threads."""
        return prefetch(chunks, self._prepared, self._stream.threads)

    def _prepared(self, chunk: Chunk) -> Prepared:
        ragged, (steps, rows), count = chunk.batches, chunk.batches.weight.shape, len(chunk.steps)
        batches = ragged._replace(bags={}, values={})
        ends, items = {}, {}
        for feature in self._encoder.lists:
            name, width = feature.stored, max(feature.width, 1)
            if packed := self._packed.get(name):
                lengths = np.max([ragged.bags[other].lengths for other in packed], axis=0)
            for source, target, filler in ((ragged.bags, batches.bags, PADDING), (ragged.values, batches.values, 0)):
                if name in source and packed:
                    target[name] = source[name].lengthened(lengths, filler)
                elif name in source:
                    target[name] = source[name].padded(range(steps * rows), width, filler).reshape(steps, rows, width)
            if packed:
                ends[name] = lengths.reshape(steps, rows).sum(axis=1).cumsum()[:count]
                row_ids = np.tile(np.arange(rows, dtype=np.int32), steps).repeat(lengths)
                values = {name: np.split(batches.values.pop(name), ends[name])} if name in batches.values else {}
                items[name] = Items(np.split(batches.bags[name], ends[name]), np.split(row_ids, ends[name]), values, {})
        lookups = [find(batches, chunk.row_counts[:count], ends) for find in self.deduplicators]
        for name in items:
            del batches.bags[name]
            items[name].inverses.update(
                {
                    space: found.packed_inverse[name]
                    for space, found in enumerate(lookups)
                    if name in found.packed_inverse
                }
            )
        with tf.device(self._group.device):
            batch = batches._replace(ids=batches.ids[..., :0], numbers=batches.numbers.swapaxes(1, 2)).map(to_device)
            feed = Feed(batch, to_device(chunk.row_counts), [to_device(found.inverse) for found in lookups])
        return Prepared(chunk, feed, lookups, items)

    def spans(self, prepared: Prepared) -> Iterator[Span]:
        """Agrees on capacities with the other replicas. A step beyond the ordinary tier is a span by itself."""
        count, most = len(prepared.chunk.steps), len(prepared.chunk.row_counts)
        arrays = [*(found.unique for found in prepared.lookups), *(items.ids for items in prepared.items.values())]
        counts = np.zeros((most, len(arrays) + 1))  # a collective cannot be empty
        for column, by_step in enumerate(arrays):
            counts[:count, column] = list(map(len, by_step[:count]))
        tiers = self.capacities.fit(self._group.host_max("counts", counts)[:count, :-1])
        ordinary = self._padded(prepared, range(most), 0) if 0 in tiers else None
        for _, (start, *later) in groupby(range(count), lambda step: step if tiers[step] else None):
            steps, tier = range(start, start + 1 + len(later)), tiers[start]
            compiles = self.capacities.by_tier[tier] not in self._compiled
            self._compiled.add(self.capacities.by_tier[tier])
            padded = ordinary if ordinary and not tier else self._padded(prepared, steps, tier)
            yield Span(steps, compiles, prepared.feed, *padded)

    def _padded(self, prepared: Prepared, steps: range, tier: int) -> tuple[int, list[tf.Tensor], dict[str, Items]]:
        def stacked(by_step: Sequence[np.ndarray], capacity: int, filler: int = 0) -> tf.Tensor:
            kind = np.float32 if by_step[0].dtype == np.float32 else np.int32
            result = np.full((*by_step[0].shape[1:], len(steps), capacity), filler, kind)
            for at, values in enumerate(by_step[steps.start : steps.stop]):
                result[..., at, : len(values)] = values[:capacity].T  # only another tier's steps are cut
            with tf.device(self._group.device):
                return to_device(result)

        capacities = iter(self.capacities.by_tier[tier])
        unique = [
            stacked(found.unique, next(capacities), find.filler)
            for found, find in zip(prepared.lookups, self.deduplicators, strict=True)
        ]
        items = {
            name: Items(
                stacked(bag.ids, capacity, PADDING),
                stacked(bag.row_ids, capacity),
                {key: stacked(x, capacity) for key, x in bag.values.items()},
                {space: stacked(x, capacity) for space, x in bag.inverses.items()},
            )
            for (name, bag), capacity in zip(prepared.items.items(), capacities, strict=True)
        }
        return steps.start, unique, items
