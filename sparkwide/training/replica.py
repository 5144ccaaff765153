"""What one device holds: its tables or their shards, the layers, and the layers' optimizer state."""

import numpy as np
import tensorflow as tf

from sparkwide.models.model import DenseModel
from sparkwide.models.optimizers import BaseOptimizer, optimizer_of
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
                    layout.rows(spec),
                    self.model.initial_values(spec),
                    job.seed,
                    group.rank % self.shards,
                    self.shards,
                )
                for spec in layout.tables
            ]
            self.optimizers: dict[str, BaseOptimizer] = {}
            self.layers: dict[str, list[tf.Variable]] = {}
            """By name: the variable, then its optimizer's slots."""
            for name, (variable, part) in self.model.parameters.items():
                self.layers[name] = [variable]
                if part:
                    self.optimizers[name] = optimizer = optimizer_of(getattr(job.optimizer, part))
                    for start in optimizer.slots.values():
                        self.layers[name].append(tf.Variable(np.full(variable.shape, start, np.float32)))

    def layer_arrays(self) -> dict[str, np.ndarray]:
        return {f"{name}:{i}": part.numpy() for name, parts in self.layers.items() for i, part in enumerate(parts)}

    def load_layers(self, arrays: dict[str, np.ndarray]) -> None:
        for name, parts in self.layers.items():
            for index, part in enumerate(parts):
                part.assign(arrays[f"{name}:{index}"])
