"""Holds one device's copy of the model, with its tables or their shards, its layers, and their optimizer state."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import tensorflow as tf

from sparkwide.models.model import DenseModel
from sparkwide.models.optimizers import Chain
from sparkwide.models.table import EmbeddingTable
from sparkwide.training.group import Group
from sparkwide.training.plan import Training


class Replica:
    def __init__(self, training: Training, group: Group) -> None:
        job, layout = training.job, training.layout
        self.training, self.group = training, group
        self.shards = group.size if job.train.shard_tables else 1
        with tf.device(group.device):
            self.model = DenseModel(job.model, training.encoded.encoder, layout, job.seed, job.train.precision)
            self.tables = [
                EmbeddingTable(
                    spec,
                    training.table_optimizer(spec),
                    layout.rows(spec),
                    self.model.initial_values(spec),
                    job.seed,
                    group.rank % self.shards,
                    self.shards,
                )
                for spec in layout.tables
            ]
            self.optimizers: dict[str, Chain] = {}
            self.layers: dict[str, list[tf.Variable]] = {}
            """Each layer variable followed by its optimizer's slots, by the variable's name."""
            for name, (variable, part) in self.model.parameters.items():
                self.layers[name] = [variable]
                if part:
                    self.optimizers[name] = optimizer = training.layer_optimizer(getattr(job.optimizer, part))
                    for start in optimizer.slots.values():
                        self.layers[name].append(tf.Variable(np.full(variable.shape, start, np.float32)))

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
