"""Runs a user's Keras network in place of one of ours."""

import importlib
from typing import Any

import keras
import tensorflow as tf

from sparkwide.errors import JobError
from sparkwide.models.inputs import Inputs, flat
from sparkwide.models.randomness import key_of
from sparkwide.models.scope import Parameter, Scope


def custom(scope: Scope, inputs: Inputs) -> tf.Tensor:
    given, outputs = _as_dict(inputs), inputs.encoder.target.outputs
    if scope.path not in scope.objects:
        scope.objects[scope.path] = _build(scope, given, outputs)
    layer = scope.objects[scope.path]
    result = layer(given, training=scope.training is not None)
    if scope.training:
        scope.training.penalties.extend(layer.losses)
    if tuple(result.shape[1:]) != (outputs,):
        raise JobError(f"{scope.model.network} must return [rows, {outputs}], not {result.shape.as_list()}.")
    return result


def _as_dict(inputs: Inputs) -> dict[str, Any]:
    given: dict[str, Any] = {"embeddings": {}, "sequences": {}, "present": {}}
    for part in inputs.embeddings:
        if part.present is None:
            given["embeddings"] |= {feature.name: inputs.embedding(feature.name) for feature in part.features}
        else:
            name = part.features[0].name
            given["embeddings"][name] = flat(part.pooled())
            given["sequences"][name], given["present"][name] = part.rows, part.present
    given["numbers"] = tf.concat([tf.zeros([tf.shape(inputs.batch.ids)[0], 0], inputs.dtype), *inputs.deep_numbers], 1)
    return given


def _build(scope: Scope, example: dict[str, Any], outputs: int) -> keras.Layer:
    module, _, name = (scope.model.network or "").partition(":")
    try:
        make = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise JobError(f"model.network: {error}. Put its folder on PYTHONPATH, or ship it with --py-files.") from None
    keras.utils.set_random_seed(key_of(scope.seed, scope.path))
    keras.config.set_dtype_policy("float32" if scope.dtype == tf.float32 else f"mixed_{scope.dtype.name}")
    with tf.init_scope():
        layer = make(outputs=outputs, **scope.model.arguments or {})
        layer(tf.nest.map_structure(lambda x: tf.zeros([size or 1 for size in x.shape], x.dtype), example))
    for index, variable in enumerate(layer.variables):
        part = "layers" if variable.trainable else None
        scope.parameters[f"{scope.path}keras/{index}_{variable.name}"] = Parameter(variable.value, part)
    return layer
