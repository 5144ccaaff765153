"""The limit for wide & deep: its dense layers alone, with Adam and the gradient of their input, on rows in memory."""

import json
import time

import tensorflow as tf

from benchmarks.data import CATEGORICALS, COUNTS
from benchmarks.peers.protocol import EMBEDDING_DIM, HIDDEN
from sparkwide.config import Optimizer
from sparkwide.models.layers.activations import elementwise
from sparkwide.models.layers.dense import dense
from sparkwide.models.layers.feed_forward import feed_forward
from sparkwide.models.optimizers import StepContext, optimizer_of
from sparkwide.models.scope import Scope

ROWS, STEPS = 4096, 100


def main() -> None:
    scope, adam = Scope(0, tf.float32), optimizer_of(Optimizer())
    embeddings = tf.Variable(tf.random.normal([ROWS, len(CATEGORICALS) * EMBEDDING_DIM], stddev=0.01))
    gradient = tf.Variable(embeddings)
    numbers, labels = tf.random.normal([ROWS, len(COUNTS)]), tf.cast(tf.random.uniform([ROWS, 1]) < 0.25, tf.float32)

    def loss() -> tf.Tensor:
        hidden = feed_forward(scope, [tf.convert_to_tensor(embeddings), numbers], HIDDEN, elementwise("relu"))
        logits = dense(scope, hidden, 1)
        return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, logits))

    loss()
    weights = [parameter.variable for parameter in scope.parameters.values()]
    states = [[weight, tf.Variable(tf.zeros_like(weight)), tf.Variable(tf.zeros_like(weight))] for weight in weights]

    @tf.function(jit_compile=True, autograph=False)
    def step(number: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            value = loss()
        of_input, *gradients = tape.gradient(value, [embeddings, *weights])
        gradient.assign(of_input)
        for state, of_weight in zip(states, gradients, strict=True):
            after = adam.update([part + 0 for part in state], of_weight, StepContext(number, 0, 1.0), by_row=False)
            for part, new in zip(state, after, strict=True):
                part.assign(new)
        return value

    step(tf.constant(0)).numpy()
    began = time.perf_counter()
    for number in range(STEPS):
        step(tf.constant(number)).numpy()
    print(json.dumps({"rows_per_second": ROWS * STEPS / (time.perf_counter() - began)}))


if __name__ == "__main__":
    main()
