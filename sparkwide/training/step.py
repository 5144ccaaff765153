"""The training step: look up → compute → exchange → apply.

The arithmetic is compiled with XLA. Collectives are not, so between replicas a step is compiled in
phases; on a lone replica, where there is nothing to exchange, the loop over steps is compiled whole.
"""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from sparkwide.config import Optimizer
from sparkwide.dataset.batch import Batch
from sparkwide.dataset.stream.batches import Chunk
from sparkwide.dataset.stream.order import Share
from sparkwide.models import rules
from sparkwide.models.fusion import settled
from sparkwide.models.scope import Pass
from sparkwide.training.group import Tensors
from sparkwide.training.lookups import Finder, Lookups, grown
from sparkwide.training.replica import Replica

_MOVING_STATISTICS_RATE = 0.1
_TOTALS = "totals"  # travels with the layers' gradients


class Prepared(NamedTuple):
    """A chunk with its lookups found, and its arrays on the device."""

    chunk: Chunk
    lookups: list[Lookups]
    feed: "Feed"


class Feed(NamedTuple):
    batch: Batch
    real_rows: tf.Tensor
    positions: list[tf.Tensor]


class Merge(NamedTuple):
    """The distinct places among all that the replicas asked for."""

    places: tf.Tensor
    positions: tf.Tensor | None
    """[replicas, capacity]: where each one's are among them. None if they are this replica's alone."""


class Outcome(NamedTuple):
    """Of some steps of a chunk."""

    totals: np.ndarray
    """[steps, 3]: the weighted loss, the weight and the rows; in training, those of the global batch."""
    predictions: np.ndarray
    """[steps, rows] of this replica; for several classes, the first one's."""


class Step:
    def __init__(self, replica: Replica, share: Share, *, learns: bool) -> None:
        training = replica.training
        self._replica, self._share, self._learns = replica, share, learns
        self._group, self._encoder, self._spaces = (
            replica.group,
            training.encoded.encoder,
            training.layout.spaces,
        )
        self._data = training.encoded.manifest
        self._earlier_steps = training.parent.manifest.steps if training.parent else 0
        self._finders = [Finder(self._encoder, space, replica.shards) for space in self._spaces]
        self._capacities = [0] * len(self._spaces)
        self._deliver = self._group.scatter if replica.shards > 1 else self._group.gather
        self._run = tf.function(self._several_steps, jit_compile=self._group.size == 1, autograph=False)
        self._compiled = {
            phase: tf.function(phase, jit_compile=True, autograph=False)
            for phase in (self._serve, self._compute, self._apply)
        }

    def prepare(self, chunks: Iterator[Chunk]) -> Generator[Prepared, None, None]:
        """The host's part of the work, which can run ahead."""
        for chunk in chunks:
            lookups = [find(chunk) for find in self._finders]
            batch = chunk.batches._replace(ids=chunk.batches.ids[..., :0])  # the lookups stand in for the ids
            with tf.device(self._group.device):
                feed = Feed(
                    batch.map(tf.constant),
                    tf.constant(chunk.real_rows),
                    [tf.constant(x.positions) for x in lookups],
                )
            yield Prepared(chunk, lookups, feed)

    def make_room(self, prepared: Prepared) -> bool:
        """Agrees on shapes with the other replicas. True if the next run will have to compile."""
        counts = self._group.host_max("capacity", [0, *(lookups.most for lookups in prepared.lookups)])[1:]
        before, self._capacities = self._capacities, grown(self._capacities, counts.tolist())
        return before != self._capacities

    def run(self, prepared: Prepared, steps: range, first_step: int = 0, rate_scale: float = 1.0) -> Outcome:
        """`steps` count within the chunk, and `first_step` is the run's count at the first of them."""
        wanted = [lookups.padded(size) for lookups, size in zip(prepared.lookups, self._capacities, strict=True)]
        with tf.device(self._group.device):
            counters = tf.constant([steps.start, steps.stop, first_step - steps.start])
            result = self._run(prepared.feed, list(map(tf.constant, wanted)), counters, tf.constant(rate_scale))
        return Outcome(*(array.numpy()[steps.start : steps.stop] for array in result))

    @property
    def exchanged_bytes(self) -> int:
        """What this replica hands to collectives in a training step; for a lone one, what it would."""
        replica = self._replica
        trips = 2 if replica.shards > 1 else 1  # rows come, and their gradients go
        rows = sum(self._capacities[table.spec.space] * table.spec.dim * trips for table in replica.tables)
        layers = sum(parts[0].shape.num_elements() for parts in replica.layers.values())
        return 4 * (replica.shards * (rows + sum(self._capacities)) + layers)

    def _several_steps(self, feed: Feed, wanted: Tensors, counters: tf.Tensor, rate_scale: tf.Tensor) -> Tensors:
        start, stop, origin = tf.unstack(counters)
        asked = self._deliver("ids", wanted)  # [replicas, steps, capacity]: what each wants of this one's tables

        def body(at: tf.Tensor, *results: tf.TensorArray) -> list[Any]:
            this = tf.nest.map_structure(lambda tensor: tensor[at], feed)
            clock = rules.Clock(origin + at, tf.constant(self._earlier_steps), rate_scale)
            outcome = self._one_step(this, [x[:, at] for x in wanted], [x[:, at] for x in asked], clock)
            return [at + 1, *(array.write(at, x) for array, x in zip(results, outcome, strict=True))]

        # As long as the chunk, whichever of its steps run, or XLA would compile again for each count.
        empty = [tf.TensorArray(tf.float32, feed.real_rows.shape[0], element_shape=[n]) for n in (3, self._share.size)]
        _, *results = tf.while_loop(lambda at, *_: at < stop, body, [start, *empty], parallel_iterations=1)
        return [array.stack() for array in results]

    def _phase(self, phase: Callable[..., Any]) -> Callable[..., Any]:
        return phase if self._group.size == 1 else self._compiled[phase]

    def _one_step(self, feed: Feed, wanted: Tensors, asked: Tensors, clock: rules.Clock) -> Tensors:
        """Rows are read once, with their optimizer's slots, and held until they are updated."""
        shared = (self._learns and self._group.size > 1) or self._replica.shards > 1
        merges = [
            _merge(places, finder.filler) if shared else Merge(own[0], None)
            for own, places, finder in zip(wanted, asked, self._finders, strict=True)
        ]
        held, rows = self._phase(self._serve)(merges)
        if self._replica.shards > 1:
            rows = self._group.scatter("rows", rows)
        row_gradients, sums, predictions = self._phase(self._compute)(feed, rows, clock.step)
        if self._learns:
            row_gradients = self._deliver("gradients", row_gradients)
            sums = dict(zip(sums, self._group.sum("layers", list(sums.values())), strict=True))
            self._phase(self._apply)(merges, held, row_gradients, sums, clock)
        return [sums[_TOTALS], predictions]

    def _serve(self, merges: Sequence[Merge]) -> tuple[Tensors, Tensors]:
        """The merged rows, and the weights that are wanted of them, as [replicas served, capacity, width]."""
        held, served = [], []
        for table in self._replica.tables:
            places, positions = merges[table.spec.space]
            held.append(table.read(places))
            weights = table.weights(held[-1])
            if positions is not None and self._replica.shards == 1:  # the others have copies of their own
                positions = positions[self._group.rank][None]
            served.append(weights[None] if positions is None else settled(tf.gather(weights, positions)))
        return held, served

    def _compute(self, feed: Feed, served: Tensors, step: tf.Tensor) -> tuple[Tensors, dict[str, tf.Tensor], tf.Tensor]:
        """Returns the gradients of the served rows, what adds up over replicas, and the predictions."""
        replica, batch, target = self._replica, feed.batch, self._encoder.target
        real = tf.sequence_mask(feed.real_rows, self._share.size, tf.float32)
        group_rows = min(replica.model.settings.norm_group, self._share.batch_size)
        training = Pass(step, self._share.start, real, group_rows) if self._learns else None
        segments = [
            tf.split(tf.transpose(index), space.widths(self._encoder), axis=1)
            for index, space in zip(feed.positions, self._spaces, strict=True)
        ]
        layers = {name: replica.layers[name][0] for name in replica.optimizers}
        with tf.GradientTape() as tape:
            tape.watch(served)
            rows = {
                table.spec.name: tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, table.spec.dim])
                for table, x in zip(replica.tables, served, strict=True)
            }
            outputs = replica.model.from_rows(rows, segments, batch, training)
            if training:  # the network learns true odds, and sampling's share of the odds is added here
                outputs -= math.log(self._data.negatives_kept)
            loss = tf.reduce_sum(target.loss(outputs, batch.label) * batch.weight)
            # The sum is differentiated, and divided later in float32: half precision would lose a mean's gradient.
            objective = loss / self._data.weight_mean
            if training and training.penalties:
                objective += tf.add_n(training.penalties) * tf.reduce_sum(real)
        sums = {_TOTALS: tf.stack([loss, tf.reduce_sum(batch.weight), tf.reduce_sum(real)])}
        predictions = target.predict(outputs)[:, 0]
        if not training:
            return [], sums, predictions
        row_gradients, layer_gradients = tape.gradient(objective, (served, layers), unconnected_gradients="zero")
        sums |= {name: tf.convert_to_tensor(x) for name, x in layer_gradients.items()} | training.statistics
        return row_gradients, sums, predictions

    def _apply(
        self,
        merges: Sequence[Merge],
        held: Tensors,
        row_gradients: Tensors,
        sums: dict[str, tf.Tensor],
        clock: rules.Clock,
    ) -> None:
        replica = self._replica
        for table, packed, gradients in zip(replica.tables, held, row_gradients, strict=True):
            places, positions = merges[table.spec.space]
            table.update(places, packed, self._scaled(_summed(gradients, positions), table.optimizer), clock)
        for name, parts in replica.layers.items():
            if optimizer := replica.optimizers.get(name):
                before = [part.read_value() for part in parts]
                state = rules.update(optimizer, before, self._scaled(sums[name], optimizer), clock, by_row=False)
                for part, value in zip(parts, state, strict=True):
                    part.assign(value)
            elif name in sums:  # a moving statistic: the plain mean at first, and a short last batch counts for less
                rows, steps = sums[_TOTALS][2], tf.cast(clock.earlier_steps + clock.step + 1, tf.float32)
                rate = tf.maximum(1 / steps, _MOVING_STATISTICS_RATE) * rows / self._share.batch_size
                parts[0].assign_add(rate * (sums[name] / rows - parts[0]))

    def _scaled(self, summed: tf.Tensor, optimizer: Optimizer) -> tf.Tensor:
        return summed if optimizer.gradient == "sum" else summed / self._share.batch_size


def _merge(asked: tf.Tensor, filler: int) -> Merge:
    size = asked.shape.num_elements()
    places, positions = tf.unique(tf.reshape(asked, [size]))
    places = tf.pad(places, [[0, size - tf.size(places)]], constant_values=filler)
    return Merge(tf.ensure_shape(places, [size]), tf.reshape(positions, asked.shape))


def _summed(gradients: tf.Tensor, positions: tf.Tensor | None) -> tf.Tensor:
    """Adds one replica's at a time. A GPU would add them in any order, and copies of a table would drift."""
    if positions is None:
        return gradients[0]
    total = tf.zeros([positions.shape.num_elements(), gradients.shape[-1]])
    for places, rows in zip(tf.unstack(positions), tf.unstack(gradients), strict=True):
        total = tf.tensor_scatter_nd_add(total, places[:, None], rows)
    return total
