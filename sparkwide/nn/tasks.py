"""From a network's outputs to losses and predictions. The outputs are a difference from the label's prior."""

import tensorflow as tf

from sparkwide.features.spec import Target


def losses(target: Target, outputs: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """One for each row. Regression's is the squared error in deviations of the label."""
    if target.task == "regression":
        return tf.square(outputs[:, 0] - (labels - target.prior[0]) / target.deviation)
    logits = outputs + target.prior
    if target.task == "binary":
        return tf.nn.sigmoid_cross_entropy_with_logits(labels, logits[:, 0])
    return tf.nn.softmax_cross_entropy_with_logits(tf.one_hot(tf.cast(labels, tf.int32), target.outputs), logits)


def predictions(target: Target, outputs: tf.Tensor) -> tf.Tensor:
    """[rows, outputs]: a value, a probability, or each class's probability."""
    if target.task == "regression":
        return outputs * target.deviation + target.prior
    return (tf.sigmoid if target.task == "binary" else tf.nn.softmax)(outputs + target.prior)
