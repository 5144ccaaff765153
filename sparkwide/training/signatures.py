"""Traces a trained model into the functions that serve it, and writes those as a SavedModel."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from sparkwide.dataset.batch import Batch
from sparkwide.models import bundle
from sparkwide.models.gathering import gathers_of
from sparkwide.models.layout import TableSpec
from sparkwide.models.model import DenseModel
from sparkwide.storage import arrays
from sparkwide.storage.location import Location

Tensors = Mapping[str, tf.Tensor]


def with_tables(model: DenseModel) -> Any:
    """Returns the function that takes whole tables and a batch, so that scorers can share a memory map of them."""
    return _function(model, model.signature[0], model.gather)


def with_rows(model: DenseModel) -> Any:
    """Returns the function that takes the result of each `Gather` and a batch."""
    specs = {
        x.name: tf.TensorSpec([None, None if x.features[0].is_list else len(x.features), x.table.dim], name=x.name)
        for x in gathers_of(model.encoder, model.layout)
    }
    return _function(model, specs, lambda gathered, _: gathered)


def save_model(model: DenseModel, of_tables: Any, root: Location) -> None:
    """Writes the SavedModel. `of_tables` comes from `with_tables`, and becomes the signature of that name.

    Both signatures share one copy of the tables' weights, which are assets and so have no size limit.
    `serving_default` reads them itself, on its first call.
    """

    @tf.function(input_signature=of_tables.input_signature[len(model.layout.tables) :], autograph=False)
    def serving_default(*inputs: tf.Tensor) -> Tensors:
        return of_tables(*(table.read() for table in module.tables), *inputs)

    with tempfile.TemporaryDirectory() as scratch:
        module = tf.Module()
        module.layers = [parameter.variable for parameter in model.parameters.values()]
        module.tables = [_LazyTable(table, Path(scratch)) for table in model.layout.tables]
        signatures = {"serving_default": serving_default, "with_tables": of_tables}
        tf.saved_model.save(module, f"{scratch}/{bundle.SAVED_MODEL}", signatures)
        (Location.of(scratch) / bundle.SAVED_MODEL).copy_to(root / bundle.SAVED_MODEL)


def _function(
    model: DenseModel, weights: Mapping[str, tf.TensorSpec], gather: Callable[[Tensors, Batch], Tensors]
) -> Any:
    """Returns a function of `weights` and a batch's arrays, which gives the outputs by name."""
    _, batch_spec = model.signature
    specs = [*weights.values(), *(spec for spec in tf.nest.flatten(batch_spec) if spec is not None)]

    @tf.function(input_signature=specs, autograph=False)
    def network(*inputs: tf.Tensor) -> Tensors:
        by_name = {spec.name: array for spec, array in zip(specs, inputs, strict=True)}
        batch = batch_spec.map(lambda spec: by_name[spec.name])
        gathered = gather(dict(zip(weights, inputs, strict=False)), batch)
        (outputs,) = model.from_rows(gathered, batch)
        labels = list(zip(model.encoder.targets, model.by_label(outputs, batch), strict=True))
        return {
            "prediction": tf.concat([target.predict(own) for target, own in labels], axis=1),
            "logits": tf.concat([target.logits(own) for target, own in labels], axis=1),
        } | model.vectors(gathered, batch)

    return network


class _LazyTable(tf.Module):
    """A table in the SavedModel that reads its weights from an asset file on first use."""

    def __init__(self, table: TableSpec, scratch: Path) -> None:
        super().__init__()
        # The real file replaces this placeholder later.
        placeholder = scratch / bundle.table_file(Location("/"), table, "weights").name
        placeholder.write_text(table.name)
        self._file, self._width = tf.saved_model.Asset(placeholder), table.dim
        self._values = tf.Variable(tf.zeros([0]), shape=[None], trainable=False)

    def read(self) -> tf.Tensor:
        def load() -> tf.Tensor:
            return self._values.assign(tf.io.decode_raw(tf.io.read_file(self._file.asset_path), tf.float32))

        values = tf.cond(tf.size(self._values, tf.int64) > 0, self._values.read_value, load)
        return tf.reshape(values[arrays.HEADER_BYTES // 4 :], [-1, self._width])
