"""A table of wide weights or embeddings, or one shard of it."""

import numpy as np
import tensorflow as tf

from sparkwide.config import Optimizer
from sparkwide.models import randomness, rules
from sparkwide.models.fusion import settled
from sparkwide.models.layout import TableSpec


def shard_height(rows: int, shards: int) -> int:
    """Row r lies in shard r mod n at place r div n. Beyond the real rows there is room for padding."""
    return rows // shards + 2


class Table:
    """Each row holds its weights and its optimizer's slots side by side, so an update touches it once.

    The methods that take tensors are meant to run under XLA, which updates the table in place.
    """

    def __init__(
        self,
        spec: TableSpec,
        rows: int,
        initial: tuple[str, float],
        seed: int,
        shard: int = 0,
        shards: int = 1,
    ) -> None:
        self.spec, self.rows, self.shard, self.shards = spec, rows, shard, shards
        self.optimizer = Optimizer(**spec.optimizer)
        slots = np.repeat(np.array(rules.initial_slots(self.optimizer), np.float32), spec.dim)

        @tf.function(jit_compile=True, autograph=False)
        def first_state() -> tf.Tensor:
            own_rows = tf.range(shard_height(rows, shards)) * shards + shard
            weights = randomness.initial_values(*initial, randomness.key_of(seed, spec.name), own_rows, spec.dim)
            return tf.concat([weights, tf.broadcast_to(slots, [own_rows.shape[0], len(slots)])], axis=1)

        # Given a function, the variable takes over its result and makes no second copy.
        self.state = tf.Variable(first_state, trainable=False, name=spec.name)

    @property
    def bytes(self) -> int:
        return 4 * int(self.state.shape.num_elements())

    def weights(self, packed: tf.Tensor) -> tf.Tensor:
        return settled(packed[..., : self.spec.dim])

    def update(self, places: tf.Tensor, packed: tf.Tensor, gradients: tf.Tensor, clock: rules.Clock) -> None:
        """`places` are distinct, apart from padding, and `packed` is what `read` gave for them."""
        if self.optimizer.update == "global":
            everywhere = tf.math.unsorted_segment_sum(gradients, places, self.state.shape[0])
            self.state.assign(self._updated(self.state.read_value(), everywhere, clock))
        else:
            self.write(places, self._updated(packed, gradients, clock))

    def read(self, places: tf.Tensor) -> tf.Tensor:
        return settled(tf.gather(self.state, places))

    def write(self, places: tf.Tensor, packed: tf.Tensor) -> None:
        self.state.scatter_nd_update(places[:, None], packed)

    def _updated(self, packed: tf.Tensor, gradients: tf.Tensor, clock: rules.Clock) -> tf.Tensor:
        state = tf.split(packed, len(self.spec.parts), axis=1)
        after = rules.update(self.optimizer, state, gradients, clock, by_row=True)
        return tf.concat([settled(part) for part in after], axis=1)
