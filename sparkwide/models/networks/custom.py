"""Runs a user's Keras network instead of a built-in one."""

from __future__ import annotations

import importlib
from dataclasses import dataclass, field
from typing import Any

from sparkwide.errors import JobError
from sparkwide.models.backend import keras, tf
from sparkwide.models.inputs import Inputs
from sparkwide.models.networks.network import Network
from sparkwide.models.randomness import key_of
from sparkwide.models.scope import Parameter, Scope


@dataclass(frozen=True)
class Custom(Network):
    """Runs the Keras layer that `model.network` names.

    The layer is built with `outputs` and `model.arguments`, and returns [rows, outputs]. It is called with a dict:

        embeddings    by feature, [rows, width]
        sequences     by bag, [rows, items, width]
        present       by bag, [rows, items]
        numbers       [rows, numbers]

    Example:
        [model]
        type = "custom"
        network = "gated:Gated"
        arguments = { units = 32 }

    The tables stay outside the layer, so it trains as fast as our own networks do.
    """

    NAMES_INPUTS = False

    network: str
    arguments: dict[str, Any] | None
    _layers: dict[str, keras.Layer] = field(default_factory=dict, init=False)  # Each tower has a layer.

    def deep(self, scope: Scope, inputs: Inputs) -> tf.Tensor:
        given, outputs = _as_dict(inputs), inputs.encoder.outputs
        if scope.path not in self._layers:
            self._layers[scope.path] = self._build(scope, given, outputs)
        layer = self._layers[scope.path]
        result = layer(given, training=scope.training is not None)
        if scope.training:
            scope.training.penalties.extend(layer.losses)
        if tuple(result.shape[1:]) != (outputs,):
            raise JobError(f"{self.network} must return [rows, {outputs}], not {result.shape.as_list()}.")
        return result

    def _build(self, scope: Scope, example: dict[str, Any], outputs: int) -> keras.Layer:
        module, _, name = self.network.partition(":")
        try:
            make = getattr(importlib.import_module(module), name)
        except (ImportError, AttributeError) as error:
            advice = "Put its folder on PYTHONPATH, or ship it with --py-files."
            raise JobError(f"model.network: {error}. {advice}") from None
        keras.utils.set_random_seed(key_of(scope.seed, scope.path))
        keras.config.set_dtype_policy("float32" if scope.dtype == tf.float32 else f"mixed_{scope.dtype.name}")
        with tf.init_scope():
            layer = make(outputs=outputs, **self.arguments or {})
            layer(tf.nest.map_structure(lambda x: tf.zeros([size or 1 for size in x.shape], x.dtype), example))
        for inner in layer._flatten_layers():
            # A GRU or LSTM must not use cuDNN, whose operation neither XLA nor a CPU can run.
            if hasattr(inner, "use_cudnn"):
                inner.use_cudnn = False
        for index, variable in enumerate(layer.variables):
            part = "layers" if variable.trainable else None
            scope.parameters[f"{scope.path}keras/{index}_{variable.name}"] = Parameter(variable.value, part)
        return layer


def _as_dict(inputs: Inputs) -> dict[str, Any]:
    """Returns the dict that the user's layer is called with.

    XLA drops what the layer does not use, so only a layer that reads `sequences` pays for their padding.
    """
    names = [name for names in inputs.layout.embeddings for name in names]
    sequences = {name: inputs.sequence(name) for name in names if inputs.encoder.by_name[name].is_list}
    no_numbers = tf.zeros([tf.shape(inputs.batch.ids)[0], 0], inputs.dtype)
    return {
        "embeddings": {name: inputs.embedding(name) for name in names},
        "sequences": {name: vectors for name, (vectors, _) in sequences.items()},
        "present": {name: mask for name, (_, mask) in sequences.items()},
        "numbers": tf.concat([no_numbers, *inputs.deep_numbers], 1),
    }
