"""The dense part of a model: all but its tables. Their rows go in, and the outputs come out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import tensorflow as tf

from sparkwide.config import Model
from sparkwide.dataset.batch import Batch
from sparkwide.encodings.encoder import Encoder
from sparkwide.models.inputs import Inputs
from sparkwide.models.layout import Layout, TableSpec
from sparkwide.models.networks import network_of
from sparkwide.models.scope import ForwardContext, Parameter, Scope


class DenseModel:
    def __init__(
        self, settings: Model, encoder: Encoder, layout: Layout, seed: int, precision: str = "float32"
    ) -> None:
        self.settings, self.encoder, self.layout = settings, encoder, layout
        self.network = network_of(settings)
        self._scope = Scope(seed, tf.as_dtype(precision), settings.initializer, settings.init_scale)
        tf.function(self.from_tables, autograph=False).get_concrete_function(*self.signature)  # makes the weights

    @property
    def parameters(self) -> dict[str, Parameter]:
        return self._scope.parameters

    @property
    def signature(self) -> tuple[dict[str, tf.TensorSpec], Batch]:
        """Of `from_tables`: any number of rows, and bags of any width."""
        encoder = self.encoder
        tables = {t.name: tf.TensorSpec([None, t.dim], tf.float32, f"table_{t.name}") for t in self.layout.tables}
        return tables, Batch(
            ids=tf.TensorSpec([None, len(encoder.scalars)], tf.int32, "ids"),
            numbers=tf.TensorSpec([None, len(encoder.numbers)], tf.float32, "numbers"),
            bags={f.stored: tf.TensorSpec([None, None], tf.int32, f.stored) for f in encoder.lists},
            values={
                f.stored: tf.TensorSpec([None, None], tf.float32, f.stored_values)
                for f in encoder.lists
                if f.stored_values
            },
        )

    def from_rows(
        self,
        rows: Mapping[str, tf.Tensor],
        indices: Sequence[Sequence[tf.Tensor]],
        batch: Batch,
        training: ForwardContext | None = None,
    ) -> tf.Tensor:
        """[rows, outputs], averaged over the towers. `rows` and `indices` are as `Inputs` takes them."""
        scope, towers = replace(self._scope, training=training), self.settings.towers
        outputs = [
            self.network.outputs(
                scope / f"tower{tower}",
                Inputs(self.encoder, self.layout, batch, rows, indices, scope.dtype, tower, towers),
            )
            for tower in range(towers)
        ]
        return tf.add_n(outputs) / towers

    def from_tables(self, tables: Mapping[str, tf.Tensor], batch: Batch) -> tf.Tensor:
        indices = [space.indices(self.encoder, batch, tf.experimental.numpy, 0) for space in self.layout.spaces]
        return self.from_rows(tables, indices, batch)

    def initial_values(self, table: TableSpec) -> tuple[str, float]:
        """A purely linear part starts at zero; anything else needs differences to learn from."""
        settings = self.settings
        if settings.initializer != "auto":
            return settings.initializer, settings.init_scale
        linear = table.is_wide and not settings.depth and settings.towers == 1
        return ("constant", 0.0) if linear else ("normal", settings.init_scale)
