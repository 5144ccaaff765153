"""Runs the training step, which looks up table rows, computes gradients, exchanges them and applies them.

Unless the run is short, the arithmetic is compiled with XLA. Collectives are not, so between replicas a step is
compiled in phases; on a lone replica, where there is nothing to exchange, the loop over steps is compiled whole.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from sparkwide.dataset.batch import Batch
from sparkwide.dataset.stream.batches import Stream
from sparkwide.models.backend import optimization_barrier
from sparkwide.models.optimizers import StepContext
from sparkwide.models.scope import ForwardContext
from sparkwide.training.feeding import Feed, Feeder, Items, Span, as_int32
from sparkwide.training.group import Tensors
from sparkwide.training.loss_scale import LossScale
from sparkwide.training.replica import Replica

_MOVING_STATISTICS_RATE = 0.1
_TOTALS = "totals"  # The totals are summed over the replicas together with the layers' gradients.


class Merge(NamedTuple):
    """The unique table rows among all that the replicas asked for."""

    indices: tf.Tensor
    inverse: tf.Tensor | None
    """The position in `indices` of each row that each replica asked for, as [replicas, capacity].

    It is None if the rows are this replica's alone.
    """


class Outcome(NamedTuple):
    """The losses and predictions from some steps of a chunk."""

    totals: np.ndarray
    """Each step's weighted loss, weight and row count, as [steps, 3]. In training they cover the global batch.

    Validation leaves out any row whose loss is not finite, and its third column counts only those rows.
    """
    predictions: np.ndarray
    """This replica's predictions, as [steps, rows]. With several classes, they are those of the first class."""


class Step:
    """Runs the compiled training steps of one replica, or its validation steps if `learns` is false."""

    def __init__(self, replica: Replica, stream: Stream, *, learns: bool, with_xla: bool = True) -> None:
        training = replica.training
        self._replica, self._shard, self._learns = replica, stream.shard, learns
        self._group, self._encoder, self._spaces = (
            replica.group,
            training.encoded.encoder,
            training.layout.spaces,
        )
        self._data = training.encoded.manifest
        self._earlier_steps = training.parent.manifest.steps if training.parent else 0
        self.feeder = Feeder(replica, stream)
        self.prepare, self.spans = self.feeder.prepare, self.feeder.spans
        with tf.device(self._group.device):
            self._loss_scale = LossScale() if learns and training.job.train.precision == "float16" else None
        self._deliver = self._group.all_to_all if replica.shards > 1 else self._group.all_gather
        self._run = tf.function(self._several_steps, jit_compile=with_xla and self._group.size == 1, autograph=False)
        self._compiled = {
            phase: tf.function(phase, jit_compile=with_xla, autograph=False)
            for phase in (self._serve, self._compute, self._apply)
        }

    def run(self, span: Span, steps: range, first_step: int = 0, rate_scale: float = 1.0) -> Outcome:
        """Runs some steps of a span.

        `steps` are counted within the chunk, and `first_step` is the run's step count at the first of them.
        """
        with tf.device(self._group.device):
            origin = first_step - steps.start * self._learns
            counters = tf.constant([steps.start, steps.stop, origin, steps.start - span.first])
            result = self._run(span.feed, span.unique, span.items, counters, tf.constant(rate_scale))
        return Outcome(*(array.numpy()[steps.start : steps.stop] for array in result))

    @property
    def exchanged_bytes(self) -> int:
        """The bytes that this replica sends to collectives in a training step, or would send if it were not alone."""
        replica, spaces = self._replica, len(self._spaces)
        capacities = self.feeder.capacities.by_tier.get(0, [0] * spaces)[:spaces]
        trips = 2 if replica.shards > 1 else 1  # A shard sends rows one way and gradients the other.
        rows = sum(capacities[table.spec.space] * table.spec.dim * trips for table in replica.tables)
        layers = sum(parts[0].shape.num_elements() for parts in replica.layers.values())
        return 4 * (replica.shards * (rows + sum(capacities)) + layers)

    def _several_steps(
        self, feed: Feed, unique: Tensors, items: dict[str, Items], counters: tf.Tensor, rate_scale: tf.Tensor
    ) -> Tensors:
        start, stop, origin, first = tf.unstack(counters)
        # These are the rows that each replica wants from this one's tables, as [replicas, steps, capacity].
        asked = self._deliver("ids", unique)

        # The loop counts `in_span`. If it were derived from `counters`, XLA would compile again for each value.
        def body(at: tf.Tensor, in_span: tf.Tensor, *results: tf.TensorArray) -> list[Any]:
            own, others = ([x[:, in_span] for x in by_space] for by_space in (unique, asked))
            outcome = self._one_step(
                Feed(feed.batch.map(lambda x: x[at]), feed.row_counts[at], [x[at] for x in feed.inverses]),
                tf.nest.map_structure(lambda x: x[in_span], items),
                own,
                others,
                StepContext(origin + at if self._learns else origin, tf.constant(self._earlier_steps), rate_scale),
            )
            return [at + 1, in_span + 1, *(array.write(at, x) for array, x in zip(results, outcome, strict=True))]

        # The results are as long as the whole chunk, or XLA would compile again for each number of steps.
        empty = [tf.TensorArray(tf.float32, feed.row_counts.shape[0], element_shape=[n]) for n in (3, self._shard.size)]
        _, _, *results = tf.while_loop(lambda at, *_: at < stop, body, [start, first, *empty], parallel_iterations=1)
        return [array.stack() for array in results]

    def _phase(self, phase: Callable[..., Any]) -> Callable[..., Any]:
        return phase if self._group.size == 1 else self._compiled[phase]

    def _one_step(
        self, feed: Feed, items: dict[str, Items], unique: Tensors, asked: Tensors, context: StepContext
    ) -> Tensors:
        """Runs one step. Table rows are read once, with their optimizer's slots, and held until they are updated."""
        shared = (self._learns and self._group.size > 1) or self._replica.shards > 1
        merges = [
            _merge(indices, find.filler) if shared else Merge(own[0], None)
            for own, indices, find in zip(unique, asked, self.feeder.deduplicators, strict=True)
        ]
        held, rows = self._phase(self._serve)(merges, context.step)
        if self._replica.shards > 1:
            rows = self._group.all_to_all("rows", rows)
        row_gradients, sums, predictions = self._phase(self._compute)(feed, items, rows, context.step)
        if self._learns:
            row_gradients = self._deliver("gradients", row_gradients)
            sums = dict(zip(sums, self._group.all_reduce("layers", list(sums.values())), strict=True))
            self._phase(self._apply)(merges, held, row_gradients, sums, context)
        return [sums[_TOTALS], predictions]

    def _serve(self, merges: Sequence[Merge], step: tf.Tensor) -> tuple[Tensors, Tensors]:
        """Returns the merged table rows, and the weights that each replica asked for.

        Those weights have the shape [replicas served, capacity, width].
        """
        merges, held, served = as_int32(merges), [], []
        for table in self._replica.tables:
            indices, inverse = merges[table.spec.space]
            held.append(table.read(indices))
            weights = table.weights(held[-1], None if self._learns else step)
            if inverse is not None and self._replica.shards == 1:  # The other replicas have their own copies.
                inverse = inverse[self._group.rank][None]
            served.append(weights[None] if inverse is None else optimization_barrier(tf.gather(weights, inverse)))
        return held, served

    def _compute(
        self, feed: Feed, items: dict[str, Items], served: Tensors, step: tf.Tensor
    ) -> tuple[Tensors, dict[str, tf.Tensor], tf.Tensor]:
        """Returns the served rows' gradients, the values to sum over the replicas, and the predictions."""
        feed, items = as_int32((feed, items))
        compute = partial(self._differentiate, feed, items, served, step)
        return self._loss_scale.finite(compute, step) if self._loss_scale else compute(1.0)

    def _differentiate(
        self, feed: Feed, items: dict[str, Items], served: Tensors, step: tf.Tensor, scale: tf.Tensor | float
    ) -> tuple[Tensors, dict[str, tf.Tensor], tf.Tensor]:
        replica, (batch, indices), target = self._replica, self._joined(feed, items), self._encoder.target
        mask = tf.sequence_mask(feed.row_counts, self._shard.size, tf.float32)
        if batch.group is not None:
            mask *= tf.cast(batch.group >= 0, tf.float32)
        group_rows = min(replica.model.settings.norm_group, self._shard.batch_size)
        training = ForwardContext(step, self._shard.start, mask, group_rows) if self._learns else None
        layers = {name: replica.layers[name][0] for name in replica.optimizers}
        with tf.GradientTape() as tape:
            tape.watch(served)
            rows = {
                table.spec.name: tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, table.spec.dim])
                for table, x in zip(replica.tables, served, strict=True)
            }
            members = replica.model.from_rows(replica.model.gather(rows, batch, indices), batch, training)
            if training:  # The network learns the true odds, so the shift that negative sampling causes is added here.
                members = [outputs - math.log(self._data.negatives_kept) for outputs in members]
            # The sum is differentiated, and divided later in float32: half precision would lose a mean's gradient.
            losses = tf.add_n([self._losses(outputs, batch) for outputs in members]) / len(members)
            is_odd = tf.zeros_like(losses, tf.bool) if training else ~tf.math.is_finite(losses)
            objective = tf.reduce_sum(tf.where(is_odd, 0.0, losses))
            loss = objective * self._data.weight_mean_of(target)
            objective *= replica.model.separate_models
            if training and training.penalties:
                objective += tf.add_n(training.penalties) * tf.reduce_sum(mask)
        rows_counted = tf.reduce_sum(mask if training else tf.cast(is_odd, tf.float32))
        sums = {
            _TOTALS: tf.stack([loss, tf.reduce_sum(tf.where(is_odd, 0.0, batch.weights[target.stored])), rows_counted])
        }
        outputs = replica.model.by_label(tf.add_n(members) / len(members), batch)[0]
        predictions = target.predict(target.observed(outputs, batch.labels))[:, 0]
        if not training:
            return [], sums, predictions
        scaled = tape.gradient(objective, (served, layers), tf.convert_to_tensor(scale), "zero")
        row_gradients, layer_gradients = tf.nest.map_structure(lambda x: tf.convert_to_tensor(x) / scale, scaled)
        return row_gradients, sums | layer_gradients | training.statistics, predictions

    def _losses(self, outputs: tf.Tensor, batch: Batch) -> tf.Tensor:
        """Returns each row's loss, summed over the labels, with each label's weights scaled to a mean of 1."""
        replica, size, losses = self._replica, self._shard.size, []
        firsts = None if batch.group is None else tf.range(size) - tf.maximum(batch.group, 0)
        labels = zip(self._encoder.targets, replica.training.job.every_label, strict=True)
        for (target, settings), own in zip(labels, replica.model.by_label(outputs, batch), strict=True):
            weights = batch.weights[target.stored]
            # Rows without weight go to a spare group, so that they do not affect their list.
            groups = None if firsts is None else tf.where(weights > 0, firsts, size)
            scale = settings.loss_weight / self._data.weight_mean_of(target)
            loss = target.loss(target.observed(own, batch.labels), batch.labels[target.stored], groups)
            losses.append((loss if self._learns else target.validated(loss)) * weights * scale)
        return tf.add_n(losses)

    def _joined(self, feed: Feed, items: dict[str, Items]) -> tuple[Batch, list[Tensors]]:
        """Returns the batch with its packed bags, and each space's indices into the served rows, for `Inputs`."""
        batch = feed.batch._replace(
            numbers=tf.transpose(feed.batch.numbers),
            bags=feed.batch.bags | {name: bag.ids for name, bag in items.items()},
            values=feed.batch.values | {name: x for bag in items.values() for name, x in bag.values.items()},
            row_ids={name: bag.row_ids for name, bag in items.items()},
        )
        indices: list[Tensors] = []
        for number, (space, inverse) in enumerate(zip(self._spaces, feed.inverses, strict=True)):
            bags = [feature.stored for feature in space.members(self._encoder.lists)]
            widths = [
                len(space.members(self._encoder.scalars)),
                *(batch.bags[x].shape[1] for x in bags if x not in items),
            ]
            grids = iter(tf.split(tf.transpose(inverse), widths, axis=1))
            indices.append([next(grids), *(items[x].inverses[number] if x in items else next(grids) for x in bags)])
        return batch, indices

    def _apply(
        self,
        merges: Sequence[Merge],
        held: Tensors,
        row_gradients: Tensors,
        sums: dict[str, tf.Tensor],
        context: StepContext,
    ) -> None:
        replica, merges = self._replica, as_int32(merges)
        for table, stored, gradients in zip(replica.tables, held, row_gradients, strict=True):
            indices, inverse = merges[table.spec.space]
            table.update(indices, stored, _summed(gradients, inverse), context)
        for name, parts in replica.layers.items():
            if optimizer := replica.optimizers.get(name):
                before = [part.read_value() for part in parts]
                state = optimizer.update(before, sums[name], context, by_row=False)
                for part, value in zip(parts, state, strict=True):
                    part.assign(value)
            elif name in sums:  # A moving statistic starts as the plain mean, and a short last batch counts for less.
                rows, steps = sums[_TOTALS][2], tf.cast(context.earlier_steps + context.step + 1, tf.float32)
                rate = tf.maximum(1 / steps, _MOVING_STATISTICS_RATE) * rows / self._shard.batch_size
                parts[0].assign_add(rate * (sums[name] / rows - parts[0]))


def _merge(asked: tf.Tensor, filler: int) -> Merge:
    size = asked.shape.num_elements()
    # The inverse is int64 because an int32 would go to the host. So would a pad, which is why a concat follows.
    indices, inverse = tf.unique(tf.reshape(asked, [size]), tf.int64)
    indices = tf.concat([indices, tf.constant(filler, asked.dtype, [size])], axis=0)[:size]
    return Merge(tf.ensure_shape(indices, [size]), tf.reshape(inverse, asked.shape))


def _summed(gradients: tf.Tensor, inverse: tf.Tensor | None) -> tf.Tensor:
    """Sums the gradients of each table row, one replica at a time.

    A GPU would otherwise add them in any order, and the copies of a table would drift apart.
    """
    if inverse is None:
        return gradients[0]
    total = tf.zeros([inverse.shape.num_elements(), gradients.shape[-1]])
    for indices, rows in zip(tf.unstack(inverse), tf.unstack(gradients), strict=True):
        total = tf.tensor_scatter_nd_add(total, indices[:, None], rows)
    return total
