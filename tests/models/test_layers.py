import itertools
import subprocess
import sys
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, softmax

from sparkwide import Job, JobError
from sparkwide.config import Model, Optimizer
from sparkwide.dataset.batch import Batch
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.numeric import Scaling
from sparkwide.encodings.resolve import resolve
from sparkwide.models.bags import Packed, Padded
from sparkwide.models.inputs import Inputs
from sparkwide.models.layers.activations import dice, elementwise
from sparkwide.models.layers.attention import attention
from sparkwide.models.layers.dropout import dropout
from sparkwide.models.model import DenseModel
from sparkwide.models.networks import NETWORKS
from sparkwide.models.networks.dcn import cross_layers
from sparkwide.models.networks.deepfm import factorization
from sparkwide.models.optimizers import OPTIMIZERS
from sparkwide.models.planning import lay_out
from sparkwide.models.scope import ForwardContext, Scope
from sparkwide.tasks.binary import Binary
from sparkwide.tasks.regression import Regression


def scope_of():
    return Scope(seed=0, dtype=tf.float32)


def weights_of(scope):
    return {name: parameter.variable.numpy() for name, parameter in scope.parameters.items()}


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def test_factorization_is_the_sum_over_pairs():
    fields = normal(3, 5, 4)
    expected = sum(fields[:, i] * fields[:, j] for i, j in itertools.combinations(range(5), 2))
    np.testing.assert_allclose(factorization(fields), expected, atol=1e-5)


def test_cross_layers_follow_their_formula():
    scope, first = scope_of(), normal(3, 4)
    ours, x = cross_layers(scope, tf.constant(first), 2), first
    for index in range(2):
        x = first * (x @ weights_of(scope)[f"cross{index}/kernel0"]) + x
    np.testing.assert_allclose(ours, x, atol=1e-5)


@pytest.mark.parametrize(("activation", "function"), [("linear", lambda x: x), ("sigmoid", expit)])
@pytest.mark.parametrize("packed", [False, True])
def test_attention_follows_its_formula_and_ignores_padding(activation, function, packed):
    scope, targets, histories = scope_of(), normal(3, 4), normal(3, 5, 4)
    lengths = np.array([5, 2, 0])
    mask = np.arange(5) < lengths[:, None]
    items, bags = histories, Padded(mask)
    if packed:  # with two items of padding
        items, bags = np.vstack([histories[mask], normal(2, 4)]), Packed(np.arange(9) < 7, [0] * 5 + [1, 1, 0, 0], 3)
    ours = attention(scope, tf.constant(targets), tf.constant(items), bags, [40], elementwise(activation))
    weights = weights_of(scope)
    kernel = np.vstack([weights[name] for name in ("target", "history", "difference", "product")])
    for row in (0, 1):
        h = histories[row, : lengths[row]]
        t = np.broadcast_to(targets[row], h.shape)
        scores = function(np.hstack([t, h, t - h, t * h]) @ kernel) @ weights["layer0/kernel0"]
        np.testing.assert_allclose(ours[row], softmax(scores[:, 0]) @ h, atol=1e-5)
    np.testing.assert_array_equal(ours[2], 0)


def model_of(**model):
    features = [{"columns": ["a", "b", "c"], "encoding": "ids", "buckets": 4}]
    job = Job.of(workdir="unused", label={"column": "y"}, features=features, model={"embedding_dim": 2} | model)
    encoder = Encoder(features=resolve(job, list("abc"), []), targets=(Binary(),))
    return DenseModel(job.model, encoder, lay_out(job, encoder), seed=0)


IDS = np.array([[0, 1, 2], [3, 3, 0]], np.int32)
TABLES = {"wide": normal(15, 1), "embeddings0": normal(15, 2)}


def test_a_factorization_machine_is_its_weights_plus_its_pairs():
    ours = model_of(type="deepfm", hidden=[]).from_tables(TABLES, Batch(IDS, None, {}, {}))
    w, v = (table[IDS + np.array([0, 5, 10])] for table in TABLES.values())
    pairs = sum((v[:, i] * v[:, j]).sum(axis=1) for i, j in itertools.combinations(range(3), 2))
    np.testing.assert_allclose(ours[:, 0], w.sum(axis=(1, 2)) + pairs, atol=1e-5)


def test_finalnet_follows_its_formula():
    model = model_of(type="finalnet", hidden=[4, 6], second_hidden=[8], activation="linear")
    for name, (variable, _) in model.parameters.items():
        values = np.random.default_rng(list(name.encode())).normal(size=variable.shape)
        variable.assign(np.abs(values) + 1 if name.endswith("variance") else values)
    weights, logits = weights_of(model), []
    for block, depth in (("tower0/block0", 2), ("tower0/block1", 1)):
        x = TABLES["embeddings0"][IDS + np.array([0, 5, 10])].reshape(2, 6)
        for layer in (f"{block}/hidden{index}" for index in range(depth)):
            h1, h2 = np.split(x @ weights[f"{layer}/kernel0"] + weights[f"{layer}/bias"], 2, axis=1)
            mean, variance, scale, shift = (
                weights[f"{layer}/norm/{x}"] for x in ("mean", "variance", "scale", "shift")
            )
            x = (np.hstack([h2, h1 * h2]) - mean) / np.sqrt(variance + 1e-5) * scale + shift
        logits.append(x @ weights[f"{block}/output/kernel0"] + weights[f"{block}/output/bias"])
    np.testing.assert_allclose(model.from_tables(TABLES, Batch(IDS, None, {}, {})), np.mean(logits, axis=0), rtol=1e-4)
    with pytest.raises(JobError, match="even numbers"):
        model_of(type="finalnet", hidden=[5])


def test_every_type_of_the_job_file_is_registered_and_known_without_tensorflow():
    for section, registry in ((Model, NETWORKS), (Optimizer, OPTIMIZERS)):
        assert set(get_args(section.model_fields["type"].annotation)) == set(registry)
    program = "import sys, sparkwide.training.plan; sys.exit('tensorflow' in sys.modules or 'keras' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_dice_takes_statistics_by_group_in_training_and_moving_ones_when_scoring():
    scope, x = scope_of(), normal(8, 3)
    training = ForwardContext(tf.constant(0), 0, tf.constant([1.0] * 7 + [0.0]), group_rows=4)
    ours = dice(replace(scope, training=training), tf.constant(x), 0.2, False).numpy()
    for rows in (slice(0, 4), slice(4, 7)):
        q = expit((x[rows] - x[rows].mean(0)) / np.sqrt(x[rows].var(0) + 1e-8))
        np.testing.assert_allclose(ours[rows], q * x[rows] + (1 - q) * 0.2 * x[rows], atol=1e-5)
    np.testing.assert_allclose(
        dice(scope, tf.constant(x), 0.2, False), expit(x) * x + (1 - expit(x)) * 0.2 * x, atol=1e-5
    )


def test_dropout_goes_by_step_and_by_row_of_the_global_batch():
    def dropped(step, first_row, rows):
        scope = replace(scope_of(), training=ForwardContext(tf.constant(step), first_row, tf.ones(rows), rows))
        return dropout(scope, tf.ones([rows, 100]), 0.25).numpy()

    whole = dropped(3, 0, 100)
    np.testing.assert_array_equal(dropped(3, 60, 40), whole[60:])
    assert (whole.mean(), (whole == 0).mean()) == pytest.approx((1, 0.25), abs=0.02)
    assert (whole != dropped(4, 0, 100)).mean() == pytest.approx(2 * 0.25 * 0.75, abs=0.02)


@pytest.mark.parametrize(("depth", "units"), [(0, (1,)), (1, (3, 1)), (2, (3, 1, 1))])
def test_96_inputs_give_3_units(depth, units):
    features = [
        {"columns": name, "encoding": "split_hash", "distinct": n} for name, n in (("a", 7), ("b", 24), ("c", 7))
    ]
    job = Job.of(workdir="unused", label={"column": "y"}, features=features, model={"type": "wide", "depth": depth})
    encoder = Encoder(features=resolve(job, list("abc"), []), targets=(Regression(),))
    layout = lay_out(job, encoder)
    assert (layout.spaces[0].rows, layout.wide_units) == (96, units)


def test_numbers_are_scaled_as_numpy_scales_them_and_missing_ones_are_flagged():
    job = Job.of(workdir="unused", label={"column": "y"}, features=[{"columns": ["a", "b"], "encoding": "numeric"}])
    scalings = {"a": Scaling(log=True, limit=100), "b": Scaling(mean=1, deviation=2, flags_missing=True)}
    encoder = Encoder(features=resolve(job, ["a", "b"], []), targets=(Binary(),))
    encoder = encoder.with_features(f.changed(scalings=[scalings[f.name]]) for f in encoder.features)
    a = np.geomspace(1e-12, 1e30, 400, dtype=np.float32) * np.resize(np.float32([1, -1]), 400)
    batch = Batch(None, tf.constant(np.column_stack([a, np.resize(np.float32([5, np.nan, 99, 1]), 400)])), {}, {})
    scaled, flags = Inputs(encoder, lay_out(job, encoder), batch, {}, tf.float32).deep_numbers
    np.testing.assert_allclose(scaled[:, 0], np.sign(a) * np.log1p(np.abs(a, dtype=np.float64)), rtol=1e-5)
    assert (scaled[:4, 1].numpy().tolist(), flags[:4].numpy().tolist()) == ([2, 0, 10, 0], [[0], [1], [0], [0]])
