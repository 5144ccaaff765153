"""A model without its tables: gathered rows in, outputs out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import tensorflow as tf

from sparkwide import config
from sparkwide.dataset.batch import Batch
from sparkwide.encodings.encoder import Encoder
from sparkwide.models.inputs import Inputs
from sparkwide.models.layout import WIDE, Layout, TableSpec
from sparkwide.models.networks import network
from sparkwide.models.scope import Parameter, Pass, Scope


class Model:
    def __init__(
        self, settings: config.Model, encoder: Encoder, layout: Layout, seed: int, precision: str = "float32"
    ) -> None:
        self.settings, self.encoder, self.layout = settings, encoder, layout
        self._scope = Scope(settings, seed, tf.as_dtype(precision))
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
        segments: Sequence[Sequence[tf.Tensor]],
        batch: Batch,
        training: Pass | None = None,
    ) -> tf.Tensor:
        scope, towers = replace(self._scope, training=training), self.settings.towers
        outputs = [
            network(
                scope / f"tower{tower}",
                Inputs(self.encoder, self.layout, batch, rows, segments, scope.dtype, tower, towers),
            )
            for tower in range(towers)
        ]
        return tf.add_n(outputs) / towers

    def from_tables(self, tables: Mapping[str, tf.Tensor], batch: Batch) -> tf.Tensor:
        segments = [space.segments(self.encoder, batch, tf.experimental.numpy, 0) for space in self.layout.spaces]
        return self.from_rows(tables, segments, batch)

    def initial_values(self, table: TableSpec) -> tuple[str, float]:
        """A purely linear part starts at zero; anything else needs differences to learn from."""
        settings = self.settings
        if settings.initializer != "auto":
            return settings.initializer, settings.init_scale
        linear = table.name == WIDE and not settings.depth and settings.towers == 1
        return ("constant", 0.0) if linear else ("normal", settings.init_scale)
