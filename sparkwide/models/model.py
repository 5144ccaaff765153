"""Builds the dense part of a model, which is all but its tables. It computes the outputs from table rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import tensorflow as tf

from sparkwide.config import Model
from sparkwide.dataset.batch import Batch
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.numeric import Scaling
from sparkwide.models.backend import optimization_barrier
from sparkwide.models.columns import Axes, columns_of, named
from sparkwide.models.gathering import gathers_of
from sparkwide.models.inputs import Inputs
from sparkwide.models.layers.piecewise import piecewise_linear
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
        # Tracing the function creates the weights.
        tf.function(self.from_tables, autograph=False).get_concrete_function(*self.signature)

    @property
    def parameters(self) -> dict[str, Parameter]:
        return self._scope.parameters

    @property
    def axes(self) -> dict[str, Axes]:
        return self._scope.axes

    @property
    def signature(self) -> tuple[dict[str, tf.TensorSpec], Batch]:
        """The input signature of `from_tables`, which allows any number of rows and bags of any width."""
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
            vectors={f.stored: tf.TensorSpec([None, f.width], tf.float32, f.stored) for f in encoder.vectors},
        )

    def gather(
        self, tables: Mapping[str, tf.Tensor], batch: Batch, indices: Sequence[Sequence[tf.Tensor]] = ()
    ) -> dict[str, tf.Tensor]:
        """Returns the result of each `Gather` by its name.

        If the `tables` hold only some rows, `indices` has each space's indices into them, as from `Space.indices`.
        """
        indices = indices or [x.indices(self.encoder, batch, tf.experimental.numpy, 0) for x in self.layout.spaces]
        return {
            x.name: _gathered(tables[x.table.name], indices[x.table.space][x.place], is_summed=x.table.is_wide)
            for x in gathers_of(self.encoder, self.layout)
        }

    def from_rows(
        self, gathered: Mapping[str, tf.Tensor], batch: Batch, training: ForwardContext | None = None
    ) -> list[tf.Tensor]:
        """Returns a list of one [rows, outputs] tensor, which is the average of the towers' and members' outputs.

        In training, the list instead has a tensor for each member, and with `ensemble` for each member of each tower.
        """
        scope, towers, outputs = replace(self._scope, training=training), self.settings.towers, []
        for tower in range(towers):
            own = scope / f"tower{tower}"
            embed = partial(self._embed_numbers, own / "numbers")
            inputs = Inputs(self.encoder, self.layout, batch, gathered, scope.dtype, tower, towers, embed)
            outputs.append(self.network.each_member(own, inputs))
        if training and not self.settings.ensemble:
            return [tf.add_n(list(member)) / towers for member in zip(*outputs, strict=True)]
        members = [member for tower in outputs for member in tower]
        return members if training else [tf.add_n(members) / len(members)]

    @property
    def separate_models(self) -> int:
        """The number of parts that share no weights and have a loss of their own, and so each need a whole gradient."""
        return self.settings.towers if self.settings.ensemble else 1

    def from_tables(self, tables: Mapping[str, tf.Tensor], batch: Batch) -> tf.Tensor:
        return self.from_rows(self.gather(tables, batch), batch)[0]

    def vectors(self, gathered: Mapping[str, tf.Tensor], batch: Batch) -> dict[str, tf.Tensor]:
        inputs = Inputs(self.encoder, self.layout, batch, gathered, self._scope.dtype)
        return self.network.vectors(self._scope / "tower0", inputs)

    def by_label(self, outputs: tf.Tensor, batch: Batch) -> list[tf.Tensor]:
        """Returns each label's columns of the outputs, adjusted for its exposure and for earlier labels in a funnel."""
        encoder, found = self.encoder, dict[str, tf.Tensor]()
        for target in encoder.targets:
            own = outputs[:, encoder.outputs_of(target)] if len(encoder.targets) > 1 else outputs
            if target.exposure:  # A padding row has an exposure of zero, whose logarithm would be infinite.
                own += tf.math.log(tf.maximum(batch.dense(encoder, encoder.by_name[target.exposure]), 1e-37))
            if target.given:
                earlier = encoder.target_named(target.given)
                own = target.in_funnel(own, earlier.logits(found[earlier.stored]), earlier.prior[0])
            found[target.stored] = own
        return list(found.values())

    def _embed_numbers(self, scope: Scope, x: tf.Tensor, scalings: Sequence[Scaling]) -> list[tf.Tensor]:
        columns = [column for column, scaling in enumerate(scalings) if len(scaling.quantiles) > 1]
        if not (columns and self.settings.number_dim):
            return []
        edges = [scalings[column].quantiles for column in columns]
        chosen = named(tf.gather(x, columns, axis=1), (columns_of(x)[column] for column in columns))
        return [piecewise_linear(scope, chosen, edges, self.settings.number_dim)]

    def initial_values(self, table: TableSpec) -> tuple[str, float]:
        """Returns the kind and the scale of a table's initializer.

        By default, a purely linear part starts at zero. Anything else needs random differences to learn from.
        """
        settings = self.settings
        if settings.initializer != "auto":
            return settings.initializer, settings.init_scale
        linear = table.is_wide and not settings.depth and (settings.towers == 1 or settings.ensemble)
        return ("constant", 0.0) if linear else ("normal", settings.init_scale)


def _gathered(rows: tf.Tensor, index: tf.Tensor, *, is_summed: bool) -> tf.Tensor:
    # In a step, the index is stored feature by feature. Rows that are only summed can be gathered in that order too,
    # and XLA then drops the transposes.
    if is_summed and index.shape.rank == 2:
        return tf.transpose(tf.gather(rows, tf.transpose(index)), [1, 0, 2])
    return optimization_barrier(tf.gather(rows, optimization_barrier(index)))
