"""Holds one device's copy of the model, with its tables or their shards, its layers, and their optimizer state."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from sparkwide.models.layout import TableSpec
from sparkwide.models.model import DenseModel
from sparkwide.models.optimizers import Chain
from sparkwide.models.table import EmbeddingTable, HostTable
from sparkwide.training.group import Group
from sparkwide.training.plan import Training


class Replica:
    def __init__(self, training: Training, group: Group, *, is_fused: bool = False) -> None:
        """If the replica `is_fused`, its table lies on the host, and a `FusedStep` trains it."""
        job, layout = training.job, training.layout
        self.training, self.group, self.is_fused = training, group, is_fused
        self.shards = group.size if job.train.shard_tables else 1
        with tf.device(group.device):
            self.model = DenseModel(job.model, training.encoded.encoder, layout, job.seed, job.train.precision)
            self.tables = list(map(self._table, layout.tables))
            self.optimizers: dict[str, Chain] = {}
            self.layers: dict[str, list[tf.Variable]] = {}
            """Each layer variable followed by its optimizer's slots, by the variable's name."""
            for name, (variable, part) in self.model.parameters.items():
                self.layers[name] = [variable]
                if part:
                    self.optimizers[name] = optimizer = training.layer_optimizer(getattr(job.optimizer, part))
                    for start in optimizer.slots.values():
                        self.layers[name].append(tf.Variable(np.full(variable.shape, start, np.float32)))

    def _table(self, spec: TableSpec) -> Any:
        optimizer, rows = self.training.table_optimizer(spec), self.training.layout.rows(spec)
        if self.is_fused:
            return HostTable(spec, optimizer, rows)
        initial, shard = self.model.initial_values(spec), self.group.rank % self.shards
        return EmbeddingTable(spec, optimizer, rows, initial, self.training.job.seed, shard, self.shards)

    def layer_arrays(self) -> dict[str, np.ndarray]:
        return {f"{name}:{i}": part.numpy() for name, parts in self.layers.items() for i, part in enumerate(parts)}

    def load_layers(self, arrays: dict[str, np.ndarray]) -> None:
        for name, array in arrays.items():
            layer, _, index = name.rpartition(":")
            self.layers[layer][int(index)].assign(array)

    def for_a_bundle(self, arrays: dict[str, np.ndarray], steps: int) -> dict[str, np.ndarray]:
        """Returns `layer_arrays` with the weights to predict with, and without the slots that only this run needs."""
        arrays = dict(arrays)
        for name, optimizer in self.optimizers.items() if arrays else ():
            keys = {part: f"{name}:{index}" for index, part in enumerate(optimizer.parts)}
            state = {part: arrays[key] for part, key in keys.items()}
            arrays[keys["weights"]] = np.asarray(optimizer.serving_weights(state, steps))
            for part in optimizer.passing_slots:
                del arrays[keys[part]]
        return arrays

    @contextmanager
    def predicting(self, steps: int) -> Iterator[None]:
        """Within the block, replaces the layers' weights with their moving averages, if training keeps any."""
        before = self.layer_arrays() if self.training.job.train.average else {}
        self.load_layers(self.for_a_bundle(before, steps))
        yield
        self.load_layers(before)
