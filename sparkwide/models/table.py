"""Holds a table of wide weights or embeddings, or one shard of it, on a device."""

import numpy as np
import tensorflow as tf

from sparkwide.core.wide import cells_of
from sparkwide.models import randomness
from sparkwide.models.backend import optimization_barrier
from sparkwide.models.layout import TableSpec
from sparkwide.models.optimizers import Chain, StepContext

_INT32_ELEMENTS = 1 << 31


def shard_height(rows: int, shards: int) -> int:
    """Returns the number of rows in each shard, including spare rows for padding.

    With n shards, row r lies in shard r mod n at index r div n.
    """
    return rows // shards + 2


class EmbeddingTable:
    """A table whose rows hold their weights and optimizer slots side by side, so an update touches a row once.

    The methods that take tensors are meant to run under XLA, which updates the table in place.
    """

    def __init__(
        self,
        spec: TableSpec,
        optimizer: Chain,
        rows: int,
        initial: tuple[str, float],
        seed: int,
        shard: int = 0,
        shards: int = 1,
    ) -> None:
        self.optimizer, self.parts = optimizer, optimizer.parts
        self.spec, self.rows, self.shard, self.shards = spec, rows, shard, shards
        slots = np.repeat(np.array(list(optimizer.slots.values()), np.float32), spec.dim)

        @tf.function(jit_compile=True, autograph=False)
        def first_state() -> tf.Tensor:
            own_rows = tf.range(shard_height(rows, shards)) * shards + shard
            weights = randomness.initial_values(*initial, randomness.key_of(seed, spec.name), own_rows, spec.dim)
            return tf.concat([weights, tf.broadcast_to(slots, [own_rows.shape[0], len(slots)])], axis=1)

        # Given a function, the variable takes over its result and makes no second copy.
        self.state = tf.Variable(first_state, trainable=False, name=spec.name)
        self._compiled_write = tf.function(self.write, jit_compile=True, autograph=False)

    @property
    def bytes(self) -> int:
        return 4 * int(self.state.shape.num_elements())

    def weights(self, stored: tf.Tensor, after_steps: tf.Tensor | None = None) -> tf.Tensor:
        """Returns the weights in the `stored` rows: those to train with, or those to predict with `after_steps`."""
        if after_steps is None:
            return optimization_barrier(stored[..., : self.spec.dim])
        state = dict(zip(self.parts, tf.split(stored, len(self.parts), axis=1), strict=True))
        return optimization_barrier(self.optimizer.serving_weights(state, after_steps))

    def update(self, indices: tf.Tensor, stored: tf.Tensor, gradients: tf.Tensor, context: StepContext) -> None:
        """Applies the optimizer to some rows.

        `indices` must be distinct apart from padding, and `stored` is what `read` returned for them.
        """
        if self.spec.frozen:
            return
        if self.spec.optimizer["update"] == "global":
            everywhere = tf.math.unsorted_segment_sum(gradients, indices, self.state.shape[0])
            self.state.assign(self._updated(self.state.read_value(), everywhere, context))
        else:
            self.write(indices, self._updated(stored, gradients, context))

    def read(self, indices: tf.Tensor) -> tf.Tensor:
        return optimization_barrier(tf.gather(self.state, indices))

    def write(self, indices: tf.Tensor, stored: tf.Tensor) -> None:
        self.state.scatter_nd_update(indices[:, None], stored)

    def copy_of(self, indices: np.ndarray) -> np.ndarray:
        """Copies rows to the host."""
        return np.asarray(tf.gather(self.state, indices))

    def load(self, indices: np.ndarray, stored: np.ndarray) -> None:
        """Writes rows from the host into the table.

        A very large table is written through XLA, because TensorFlow's GPU kernel counts its elements in 32 bits.
        """
        write = self._compiled_write if self.state.shape.num_elements() >= _INT32_ELEMENTS else self.write
        write(tf.constant(indices), tf.constant(stored))

    def _updated(self, stored: tf.Tensor, gradients: tf.Tensor, context: StepContext) -> tf.Tensor:
        state = tf.split(stored, len(self.parts), axis=1)
        after = self.optimizer.update(state, gradients, context, by_row=True)
        return tf.concat([optimization_barrier(part) for part in after], axis=1)


class HostTable:
    """A whole table of wide weights with FTRL's slots, in the host's memory, where the compiled core updates it."""

    shard, shards = 0, 1

    def __init__(self, spec: TableSpec, optimizer: Chain, rows: int) -> None:
        self.spec, self.optimizer, self.parts, self.rows = spec, optimizer, optimizer.parts, rows
        self.cells = cells_of(rows)
        self.state = self.cells[:, : len(self.parts)]
        self.state[:, 1:] = list(optimizer.slots.values())

    @property
    def bytes(self) -> int:
        return self.state.nbytes

    def copy_of(self, indices: np.ndarray) -> np.ndarray:
        return self.state[indices]

    def load(self, indices: np.ndarray, stored: np.ndarray) -> None:
        self.state[indices] = stored


Table = EmbeddingTable | HostTable
