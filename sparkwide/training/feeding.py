"""Does the host's part of a step, which turns a stream's chunks into arrays of fixed shapes on the device."""

from collections.abc import Generator, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from sparkwide.dataset.batch import Batch
from sparkwide.dataset.stream.batches import Stream
from sparkwide.dataset.stream.chunks import Chunk
from sparkwide.dataset.stream.prefetch import prefetch
from sparkwide.encodings.spec import PADDING
from sparkwide.training.capacities import Capacities
from sparkwide.training.deduplication import Deduplicator, Lookups
from sparkwide.training.replica import Replica


class Feed(NamedTuple):
    """The arrays whose shapes are the same in every chunk. The first axis of each is the step."""

    batch: Batch
    """The batch without its packed bags, and without its ids, which `inverses` replaces.

    Its numbers are transposed to [steps, features, rows].
    """
    row_counts: tf.Tensor
    inverses: list[tf.Tensor]
    """For each space, the position of each id among the step's unique ids."""


class Items(NamedTuple):
    """The items of one packed bag, in which the items of all rows lie end to end."""

    ids: Any
    row_ids: Any
    values: dict[str, Any]
    """The items' weights, as in `Batch.values`. It is empty if the items have none."""
    inverses: dict[int, Any]
    """For each space, the position of each item among the step's unique ids."""


class Prepared(NamedTuple):
    """A chunk with its unique ids found and its fixed-shape arrays copied to the device."""

    chunk: Chunk
    feed: Feed
    lookups: list[Lookups]
    items: dict[str, Items]
    """The items of each packed bag. Each field holds one array for each step."""


class Span(NamedTuple):
    """Consecutive steps of a chunk that have the same shapes, so that one compiled function runs them all."""

    steps: range
    compiles: bool
    feed: Feed
    first: int
    """The step of the chunk at which `unique` and `items` start."""
    unique: list[tf.Tensor]
    """The unique ids of each space, as [owners, steps, capacity]."""
    items: dict[str, Items]
    """The items of each packed bag. Each field has the shape [steps, capacity]."""


def to_device(array: np.ndarray) -> tf.Tensor:
    """Copies an array to the current device.

    TensorFlow keeps every int32 tensor on the host, so ids travel as uint32 until they reach code compiled by XLA.
    """
    return tf.constant(array.view(np.uint32) if array.dtype == np.int32 else array)


def as_int32(structure: Any) -> Any:
    """Casts uint32 and int64 tensors to int32, which undoes `to_device` inside a compiled function."""
    return tf.nest.map_structure(
        lambda x: tf.cast(x, tf.int32) if x is not None and x.dtype in (tf.uint32, tf.int64) else x, structure
    )


class Feeder:
    """Turns the chunks of a stream into the spans that `Step.run` takes."""

    def __init__(self, replica: Replica, stream: Stream) -> None:
        self._stream, self._group, self._layout = stream, replica.group, replica.training.layout
        self._encoder = stream.encoded.encoder
        self.deduplicators = [Deduplicator(self._encoder, space, replica.shards) for space in self._layout.spaces]
        self.capacities = Capacities()
        self._compiled: set[tuple[int, ...]] = set()

    @cached_property
    def _packed(self) -> dict[str, list[str]]:
        """Maps each packed bag to all the bags whose items must line up with its items, itself included."""
        by_name, histories = self._encoder.by_name, self._layout.histories
        together = [next((names for names in histories if f.name in names), [f.name]) for f in self._encoder.lists]
        groups = [[by_name[name].stored for name in names] for names in together]
        return {name: group for group in groups if self._stream.uneven_bags.keys() & group for name in group}

    def prepare(self, chunks: Generator[Chunk, None, None]) -> Generator[Prepared, None, None]:
        """Prepares the chunks ahead of time on threads, which is possible because it needs no other replica."""
        return prefetch(chunks, self._prepared, self._stream.threads)

    def _prepared(self, chunk: Chunk) -> Prepared:
        ragged, (steps, rows), count = chunk.batches, chunk.batches.ids.shape[:2], len(chunk.steps)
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
        sampled = 0 if batches.sampled is None else batches.sampled.shape[1]
        lookups = [find(batches, sampled + chunk.row_counts[:count], ends) for find in self.deduplicators]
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
        """Yields a chunk's spans, padded to capacities on which all replicas agree.

        A step that is too large for the ordinary tier is a span by itself.
        """
        count, most = len(prepared.chunk.steps), len(prepared.chunk.row_counts)
        arrays = [*(found.unique for found in prepared.lookups), *(items.ids for items in prepared.items.values())]
        counts = np.zeros((most, len(arrays) + 1))  # There is a spare column because a collective cannot be empty.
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
                # Only the steps of another tier are cut short, and this span does not run those.
                result[..., at, : len(values)] = values[:capacity].T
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
