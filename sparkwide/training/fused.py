"""Trains a plain `wide` model on one CPU with the compiled core, which needs neither unique ids nor XLA.

It computes what `Step` computes, up to rounding, and writes the same checkpoints.
"""

import math
from collections.abc import Generator, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sparkwide.core import wide
from sparkwide.dataset.batch import Batch
from sparkwide.dataset.stream.batches import Stream
from sparkwide.dataset.stream.chunks import Chunk
from sparkwide.dataset.stream.prefetch import prefetch
from sparkwide.encodings.numeric import signed_log
from sparkwide.models.optimizers.ftrl import Ftrl
from sparkwide.models.table import HostTable
from sparkwide.tasks.binary import Binary
from sparkwide.training.group import Group
from sparkwide.training.plan import Training
from sparkwide.training.replica import Replica
from sparkwide.training.step import Outcome


def can_fuse(training: Training, group: Group) -> bool:
    """Returns whether the run is logistic regression with plain FTRL, by a lone replica on a CPU."""
    job, (target, *others) = training.job, training.encoded.encoder.targets
    model, (first, *later) = job.model, training.layer_optimizer(job.optimizer.wide).transformations
    is_alone = group.size == 1 and "CPU" in group.device
    is_linear = model.type == "wide" and not model.differing("depth", "towers", "initializer")
    is_logistic = type(target) is Binary and not (others or target.time or target.exposure)
    is_ftrl = isinstance(first, Ftrl) and first.lr_power == -0.5 and not later
    tables = [table.optimizer for table in training.layout.tables]
    has_one_table = tables == [job.optimizer.wide.model_dump(mode="json")]
    return is_alone and is_linear and is_logistic and is_ftrl and has_one_table


class Fused(NamedTuple):
    """A chunk as the compiled core takes it. All its steps have one shape, so it is a single span too."""

    chunk: Chunk
    batches: wide.Batches
    steps: range
    compiles: bool = False


class FusedStep:
    """Runs the training steps of a replica whose table is on the host, or its validation steps if `learns` is false."""

    exchanged_bytes = 0

    def __init__(self, replica: Replica, stream: Stream, *, learns: bool) -> None:
        training, (table,) = replica.training, replica.tables
        assert isinstance(table, HostTable)
        self._replica, self._table, self._stream, self._learns = replica, table, stream, learns
        self._encoder, self._space = training.encoded.encoder, training.layout.spaces[table.spec.space]
        data, ftrl, target = training.encoded.manifest, training.job.optimizer.wide, self._encoder.target
        loss_weight = training.job.every_label[0].loss_weight
        self._settings = wide.Settings(
            learning_rate=ftrl.learning_rate,
            l1=ftrl.l1,
            l2=ftrl.l2,
            gradient_scale=loss_weight / data.weight_mean_of(target),
            loss_scale=loss_weight,
            shift=target.prior[0] - math.log(data.negatives_kept) * learns,
        )

    def prepare(self, chunks: Generator[Chunk, None, None]) -> Generator[Fused, None, None]:
        return prefetch(chunks, self._prepared)

    def spans(self, prepared: Fused) -> Iterator[Fused]:
        yield prepared

    def run(self, span: Fused, steps: range, first_step: int = 0, rate_scale: float = 1.0) -> Outcome:
        """Runs some steps of a chunk. FTRL has no schedule, so neither `first_step` nor `rate_scale` matters."""
        slopes = self._learned_slopes if self._learns else self._slopes()
        totals, predictions = wide.run_steps(
            span.batches, steps, self._settings, self._table.cells, slopes, learns=self._learns
        )
        for parts in self._replica.layers.values() if self._learns else ():
            own, slopes = np.split(slopes, [parts[0].shape[0]])
            for part, values in zip(parts, own.T, strict=False):
                part.assign(values.reshape(part.shape))
        rows = span.batches.row_counts[steps.start : steps.stop] * self._learns  # Validation counts only odd rows.
        return Outcome(np.column_stack([totals, rows]), predictions)

    def _slopes(self) -> np.ndarray:
        """Returns the replica's layers as cells. They are the bias, the numbers' slopes and the flags' slopes."""
        slopes, layers = wide.cells_of(len(self._inputs)), self._replica.layers.values()
        slopes[:, :3] = np.vstack([np.hstack([x.numpy().reshape(-1, 1) for x in parts]) for parts in layers])
        return slopes

    @cached_property
    def _learned_slopes(self) -> np.ndarray:
        """The slopes, which are read only once, because after the first step nothing but the steps changes them."""
        return self._slopes()

    def _prepared(self, chunk: Chunk) -> Fused:
        batches, label = chunk.batches, self._encoder.target.stored
        ids, singles = batches.ids.swapaxes(1, 2), self._space.members(every := self._encoder.scalars)
        numbers, *vectors = (x.swapaxes(1, 2) for x in (batches.numbers, *batches.vectors.values()))
        arrays = wide.Batches(
            ids if len(singles) == len(every) else ids.take(list(map(every.index, singles)), axis=1),
            np.array([self._space.offsets[feature.name] for feature in singles], np.int32),
            np.concatenate([numbers, *vectors], axis=1) if vectors else numbers,
            self._inputs,
            batches.labels[label],
            batches.weights[label],
            chunk.row_counts,
            *self._items(batches),
        )
        return Fused(chunk, arrays, range(len(chunk.steps)))

    @cached_property
    def _inputs(self) -> np.ndarray:
        """The inputs that have a slope: a one, the scaled numbers, and the flags of missing numbers."""
        encoder, values, flags = self._encoder, [], []
        columns = [(f.name, place) for f in (*encoder.numbers, *encoder.vectors) for place in range(f.width)]
        places = {column: place for place, column in enumerate(columns)}
        for column, scaling in self._replica.training.layout.scalings(encoder, wide=True).items():
            settings = places[column.feature, column.place], scaling.mean, scaling.deviation, scaling.limit
            values.append((wide.SIGNED_LOG if scaling.log else wide.NUMBER, *settings))
            flags += [(wide.IS_MISSING, *settings)] * scaling.flags_missing
        return np.array([(wide.ONE, 0, 0, 0, 0), *values, *flags], wide.INPUT)

    def _items(self, batches: Batch) -> tuple[np.ndarray, ...]:
        """Returns the last four fields of `wide.Batches`, which hold the items of all the bags."""
        steps, size = batches.ids.shape[:2]
        found = [(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32))]
        for feature in self._space.members(self._encoder.lists):
            bag, values = batches.bags[feature.stored], np.ones(len(batches.bags[feature.stored].items), np.float32)
            if feature.stored in batches.values:
                values = batches.values[feature.stored].items
                values = signed_log(values) if feature.log_values else values
                values = values.clip(-feature.largest_value, feature.largest_value)
            rows, is_item = np.arange(steps * size, dtype=np.int32).repeat(bag.lengths), bag.items >= 0
            found.append((rows[is_item], bag.items[is_item] + self._space.offsets[feature.name], values[is_item]))
        rows, ids, values = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(rows, kind="stable")
        return rows[order].searchsorted(np.arange(steps + 1) * size), ids[order], rows[order] % size, values[order]
