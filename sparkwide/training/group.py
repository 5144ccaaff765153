"""Runs the collective operations, such as all-reduce, between the replicas of a run. A lone replica needs none."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

Tensors = Sequence[tf.Tensor]

_TEXT_BLOCK = 1024


class Group:
    """One replica's connection to all the others.

    Each replica has its own thread, and all must make the same calls in the same order.
    """

    def __init__(
        self, size: int = 1, number: int = 0, device: str = "/CPU:0", transport: str = "ring", key: int = 1975
    ) -> None:
        self.size, self.device, self.transport = size, device, transport
        self._number, self._key = number, key
        self._rank: int | None = None
        with tf.device(device):  # Collectives that use the same one of these variables run one after another.
            self._queues = [tf.Variable(0.0, trainable=False) for _ in range(2)]
        self._on_host = tf.function(self._reduce, autograph=False)

    @property
    def rank(self) -> int:
        """This replica's index in the results of collectives. TensorFlow chooses the order, so we have to ask it."""
        if self._rank is None:  # A cached_property would hold up the other replicas with its lock in Python 3.11.
            gather = tf.function(lambda number: self.all_gather("rank", [number])[0], autograph=False)
            with tf.device(self.device):
                self._rank = gather(tf.constant([[self._number]])).numpy().ravel().tolist().index(self._number)
        return self._rank

    def all_reduce(self, name: str, tensors: Tensors) -> Tensors:
        if self.size == 1:
            return tensors
        total = self._reduce(name, tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], axis=0), "Add")
        parts = tf.split(total, [tensor.shape.num_elements() for tensor in tensors])
        return [tf.reshape(part, tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]

    def all_gather(self, name: str, tensors: Tensors) -> Tensors:
        """Takes tensors of [1, ...] from each replica, and returns them joined as [replicas, ...] on every replica."""
        return self._exchange(tf.raw_ops.CollectiveGatherV2, name, tensors)

    def all_to_all(self, name: str, tensors: Tensors) -> Tensors:
        """Sends one part of each tensor to each replica, and returns one part from each. Both are [replicas, ...]."""
        return self._exchange(tf.raw_ops.CollectiveAllToAllV2, name, tensors)

    def host_sum(self, name: str, values: Any) -> np.ndarray:
        return self._host(name, values, "Add")

    def host_max(self, name: str, values: Any) -> np.ndarray:
        return self._host(name, values, "Max")

    def host_texts(self, name: str, text: str) -> list[str]:
        """Returns every replica's short `text`, in order of rank."""
        content = list(text.encode())
        # The rows are padded to whole blocks, because each new shape is traced again.
        blocks = int(self.host_max("text length", [len(content)])[0]) // _TEXT_BLOCK + 1
        rows = np.zeros((self.size, blocks * _TEXT_BLOCK))
        rows[self.rank, : len(content)] = content
        return [row.tobytes().rstrip(b"\0").decode() for row in self.host_sum(name, rows).astype(np.uint8)]

    def wait_for_all(self) -> None:
        self.host_sum("barrier", [0])

    def _host(self, name: str, values: Any, merge: str) -> np.ndarray:
        values = np.asarray(values, np.float64)
        if self.size == 1:
            return values
        with tf.device(self.device):
            return self._on_host(name, tf.constant(values), merge).numpy()

    def _reduce(self, name: str, tensor: tf.Tensor, merge: str) -> tf.Tensor:
        return self._collective(tf.raw_ops.CollectiveReduceV2, name, tensor, merge_op=merge, final_op="Id")

    def _exchange(self, op: Callable[..., tf.Tensor], name: str, tensors: Tensors) -> Tensors:
        """Exchanges all the tensors in one collective. Ids are bit-cast to floats, so that they can travel along."""
        if self.size == 1 or not tensors:
            return tensors
        rows = [tf.bitcast(tf.reshape(tensor, [tensor.shape[0], -1]), tf.float32) for tensor in tensors]
        parts = tf.split(self._collective(op, name, tf.concat(rows, axis=1)), [row.shape[1] for row in rows], axis=1)
        return [
            tf.reshape(tf.bitcast(part, tensor.dtype), [self.size, *tensor.shape[1:]])
            for part, tensor in zip(parts, tensors, strict=True)
        ]

    def _collective(self, op: Callable[..., tf.Tensor], name: str, tensor: tf.Tensor, **options: str) -> tf.Tensor:
        # NCCL deadlocks unless all replicas launch in one order. Rings may overlap, and hide each other's waits.
        queue = self._queues[self.transport != "nccl" and op is tf.raw_ops.CollectiveReduceV2]
        return op(
            input=tensor,
            group_size=self.size,
            group_key=self._key,
            instance_key=zlib.crc32(f"{name}{tensor.shape}".encode()) >> 1,  # TensorFlow ties a key to one shape.
            ordering_token=[queue.handle],
            # TensorFlow's all-to-all over NCCL spans the GPUs of one process only, and gives no warning.
            communication_hint="ring" if op is tf.raw_ops.CollectiveAllToAllV2 else self.transport,
            **options,
        )
