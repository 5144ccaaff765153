"""Stock Keras: `Embedding` layers, a stock optimizer and `fit`.

Settings: XLA for both models. Wide is one table under FTRL at 0.1. Wide & deep has an embedding a column,
which is faster than one large one, under Adam at 0.01, which is faster than Adagrad.
"""

from collections.abc import Iterator

import keras
import tensorflow as tf
from keras import layers, ops

from benchmarks.data import CATEGORICALS, COUNTS
from benchmarks.peers import prepared
from benchmarks.peers.protocol import EMBEDDING_DIM, HIDDEN, WARM_UP_STEPS, Trial, arguments

LEARNING_RATES = {"wide": 0.1, "wide_deep": 0.01}


def build(kind: str) -> keras.Model:
    """Maps [ids, counts] to a logit."""
    ids, counts = keras.Input([len(CATEGORICALS)], dtype="int32"), keras.Input([len(COUNTS)])
    weights = layers.Embedding(prepared.TABLE_ROWS, 1, embeddings_initializer="zeros")(ids)
    logit = ops.sum(weights, axis=1) + layers.Dense(1, kernel_initializer="zeros")(counts)
    if kind == "wide_deep":
        small = keras.initializers.RandomNormal(stddev=0.01)
        embeddings = [
            layers.Embedding(prepared.BUCKETS, EMBEDDING_DIM, embeddings_initializer=small)(column)
            for column in ops.unstack(ops.mod(ids, prepared.BUCKETS), axis=1)
        ]
        deep = layers.Concatenate()([*embeddings, counts])
        for units in HIDDEN:
            deep = layers.Dense(units, activation="relu")(deep)
        logit += layers.Dense(1)(deep)
    return keras.Model([ids, counts], logit)


def dataset(records: prepared.Records, split: str, steps: int | None = None) -> tf.data.Dataset:
    def examples() -> Iterator[tuple]:
        for batch in records.batches(split, steps):
            yield (batch["ids"], batch["counts"]), batch["label"][:, None]

    inputs = tf.TensorSpec([None, len(CATEGORICALS)], tf.int32), tf.TensorSpec([None, len(COUNTS)])
    batches = tf.data.Dataset.from_generator(examples, output_signature=(inputs, tf.TensorSpec([None, 1])))
    return batches.apply(tf.data.experimental.assert_cardinality(records.steps(split, steps))).prefetch(2)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--model", choices=LEARNING_RATES, required=True)
    options = parser.parse_args()
    trial = Trial(options, prepared.clicks)
    # XLA would compile again for a short last batch, inside the timing.
    steps = trial.rows // trial.records.batch_size
    trial.rows = steps * trial.records.batch_size

    keras.utils.set_random_seed(0)
    model = build(options.model)
    rate = options.learning_rate or LEARNING_RATES[options.model]
    if options.model == "wide":
        optimizer = keras.optimizers.Ftrl(rate, initial_accumulator_value=1e-6)
    else:
        optimizer = keras.optimizers.Adam(rate)
    model.compile(optimizer, keras.losses.BinaryCrossentropy(from_logits=True), jit_compile=True)
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda step, logs: trial.start(step) if step == WARM_UP_STEPS else None,
        on_epoch_end=lambda epoch, logs: trial.stop(),
    )
    model.fit(dataset(trial.records, "train", steps), shuffle=False, verbose=0, callbacks=[clock])
    trial.report(model.predict(dataset(trial.records, options.split), verbose=0))


if __name__ == "__main__":
    main()
