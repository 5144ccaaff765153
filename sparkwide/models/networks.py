"""The networks. Each maps `Inputs` to [rows, outputs]; where the model has a wide part, its output is added."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import tensorflow as tf

from sparkwide.models.custom import custom
from sparkwide.models.inputs import Inputs, flat, widened
from sparkwide.models.interactions import attention, cross_layers, factorization
from sparkwide.models.layers import activate, dense, hidden_layers
from sparkwide.models.scope import Scope


def network(scope: Scope, inputs: Inputs) -> tf.Tensor:
    """One tower's outputs, in float32."""
    wide = [_wide(replace(scope / "wide", part="wide", dtype=tf.float32), inputs)] if inputs.layout.wide_units else []
    if scope.model.type == "wide":
        return wide[0]
    if scope.model.join == "learned":
        both = [*_hidden(scope, inputs), *(tf.cast(x, scope.dtype) for x in wide)]
        return tf.cast(_output(scope, both, inputs), tf.float32)
    return tf.add_n([tf.cast(_DEEP[scope.model.type](scope, inputs), tf.float32), *wide])


def _wide(scope: Scope, inputs: Inputs) -> tf.Tensor:
    first, *later = inputs.layout.wide_units
    x = scope.weight("bias", [first])
    if inputs.wide_sum is not None:
        x += inputs.wide_sum
    for name, numbers in zip(("numbers", "missing"), inputs.wide_numbers, strict=False):
        shape = (numbers.shape[1], first)
        x += numbers @ (scope.kernel(name, shape) if later else scope.weight(name, shape))
    for index, units in enumerate(later):
        x = dense(scope / f"layer{index}", [x], units)
    return x


def _mlp(scope: Scope, inputs: Inputs) -> tf.Tensor:
    return _output(scope, _hidden(scope, inputs), inputs)


def _deepfm(scope: Scope, inputs: Inputs) -> tf.Tensor:
    by_dimension, outputs = factorization(_fields(inputs)), inputs.encoder.target.outputs
    if outputs == 1:
        pairs = tf.reduce_sum(by_dimension, axis=1, keepdims=True)
    else:  # one number added to every class would change nothing, so each class weighs the dimensions itself
        pairs = dense(scope / "pairs", [by_dimension], outputs, bias=False)
    return pairs + _mlp(scope, inputs) if scope.model.hidden else pairs


def _dcn(scope: Scope, inputs: Inputs) -> tf.Tensor:
    first = tf.concat(_side_by_side(inputs), axis=1)
    crossed = cross_layers(scope, first)
    if scope.model.stacked or not scope.model.hidden:
        return _output(scope, hidden_layers(scope, [crossed]), inputs)
    return _output(scope, [crossed, *hidden_layers(scope, [first])], inputs)


def _din(scope: Scope, inputs: Inputs) -> tf.Tensor:
    parts = [*inputs.deep_numbers, *(flat(part.pooled()) for part in inputs.embeddings)]
    by_name = {part.features[0].name: part for part in inputs.embeddings}
    for index, names in enumerate(inputs.layout.histories):
        aspects = [by_name[name] for name in names]
        target = tf.concat([inputs.embedding(part.features[0].owner) for part in aspects], axis=1)
        history = tf.concat(_equally_wide([part.rows for part in aspects]), axis=2)
        present = tf.reduce_any(_equally_wide([part.present for part in aspects]), axis=0)
        parts.append(attention(scope / f"attention{index}", target, history, present))
    return _output(scope, hidden_layers(scope, parts), inputs)


def _hidden(scope: Scope, inputs: Inputs) -> list[tf.Tensor]:
    if scope.model.combine == "concat":
        return hidden_layers(scope, _side_by_side(inputs))
    first = scope / "sparse"
    x = tf.reduce_sum(_fields(inputs), axis=1)
    if inputs.deep_numbers:
        x += dense(first, inputs.deep_numbers, x.shape[1], bias=False)
    return hidden_layers(scope, [activate(first, x + first.weight("bias", [x.shape[1]]), scope.model.activation)])


def _output(scope: Scope, xs: Sequence[tf.Tensor], inputs: Inputs) -> tf.Tensor:
    """Always starts random: equal weights under a softmax would cancel every gradient below them."""
    target = inputs.encoder.target
    if target.RANKS and scope.model.output == "softmax":
        no, yes = tf.split(dense(scope / "output", xs, 2, glorot=True), 2, axis=1)
        return yes - no  # the logit of the softmax's second class
    return dense(scope / "output", xs, target.outputs, glorot=True)


def _fields(inputs: Inputs) -> tf.Tensor:
    return tf.concat([part.pooled() for part in inputs.embeddings], axis=1)


def _side_by_side(inputs: Inputs) -> list[tf.Tensor]:
    return [*(flat(part.pooled()) for part in inputs.embeddings), *inputs.deep_numbers]


def _equally_wide(bags: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """When serving, each bag is as wide as its longest row."""
    known = [bag.shape[1] for bag in bags]
    longest = tf.reduce_max([tf.shape(bag)[1] for bag in bags]) if None in known else max(known)
    return [widened(bag, longest) for bag in bags]


_DEEP: dict[str, Callable[[Scope, Inputs], tf.Tensor]] = {
    "mlp": _mlp,
    "wide_deep": _mlp,
    "deepfm": _deepfm,
    "dcn": _dcn,
    "din": _din,
    "custom": custom,
}
