import re

import keras
import numpy as np
import pytest
import tensorflow as tf

from sparkwide import Job
from sparkwide.config import Optimizer, Train
from sparkwide.models.layout import TableSpec
from sparkwide.models.optimizers import StepContext, optimizer_of
from sparkwide.models.optimizers.adam import Adam
from sparkwide.models.table import EmbeddingTable
from tests.running import IN_PLACE


def context(step=0, rate_scale=1.0):
    return StepContext(tf.constant(step), tf.constant(0), tf.constant(rate_scale))


def spec_of(dim, optimizer):
    return TableSpec(
        name="t", space=0, dim=dim, optimizer=optimizer.model_dump(), slots=tuple(optimizer_of(optimizer).slots)
    )


def table_of(spec, *arguments, **options):
    return EmbeddingTable(spec, spec.chain(Train()), *arguments, **options)


def compiled_update(table):
    return tf.function(
        lambda indices, *rest: table.update(indices, table.read(indices), *rest), jit_compile=True, autograph=False
    )


def updated(state, gradient, step=0, by_row=False, **settings):
    state = [tf.constant(part, tf.float32) for part in state]
    return np.array(
        optimizer_of(Optimizer(**settings)).update(
            state, tf.constant(gradient, tf.float32), context(step), by_row=by_row
        )
    )


@pytest.mark.parametrize(
    ("w", "n", "z", "g", "settings", "expected"),
    [
        (
            [0.6, 0.4, 0.1, 0.5],
            [0.6, 0.5, 0.2, 0.6],
            [0.9, 0.1, 0.7, 0.8],
            [0.3, 0.7, 0.1, 0.8],
            {},
            [0.0390525, 0.11492836, 0.00066425, 0.15075898],
        ),
        ([1], [1], [1], [1], {}, [0.291479]),
        ([0.5], [0.1], [0], [2], {"learning_rate": 0.2, "l1": 1, "l2": 1}, [0.1048763]),
    ],
)
def test_ftrl_has_its_golden_values(w, n, z, g, settings, expected):
    np.testing.assert_allclose(updated([w, n, z], g, type="ftrl", **settings)[0], expected, atol=1e-6)


@pytest.mark.parametrize("power", [-0.5, -0.3, 0.0])
def test_ftrl_equals_tensorflows_op(power):
    w, n, z, g = np.random.default_rng(0).normal(size=(4, 50)).astype(np.float32)
    theirs = [tf.Variable(part) for part in (w, n * n, z)]
    var, accum, linear = (part.handle for part in theirs)
    tf.raw_ops.ResourceApplyFtrl(
        var=var, accum=accum, linear=linear, grad=g / 4 + 0.1 * w, lr=0.3, l1=0.5, l2=0.2, lr_power=power
    )
    ours = updated(
        [w, n * n, z], g, type="ftrl", learning_rate=0.3, l1=0.5, l2=0.2, lr_power=power, loss_scale=4, weight_decay=0.1
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_adam_with_decay_equals_keras_adamw():
    w, g = np.random.default_rng(0).normal(size=(2, 50)).astype(np.float32)
    keras.optimizers.AdamW(0.1, weight_decay=2.0, epsilon=1e-8).apply([tf.constant(g)], [theirs := keras.Variable(w)])
    ours = updated([w, 0 * w, 0 * w], g, learning_rate=0.1, decay=2.0)
    np.testing.assert_allclose(ours[0], theirs.numpy(), atol=1e-5)


def test_adam_and_adagrad_equal_tensorflows_ops():
    w, m, v, g = np.random.default_rng(0).normal(size=(4, 50)).astype(np.float32)
    theirs = [tf.Variable(part) for part in (w, m, v * v)]
    handles = dict(zip(("var", "m", "v"), (part.handle for part in theirs), strict=True))
    tf.raw_ops.ResourceApplyAdam(
        **handles, beta1_power=0.9**7, beta2_power=0.999**7, lr=0.1, beta1=0.9, beta2=0.999, epsilon=1e-8, grad=g
    )
    np.testing.assert_allclose(updated([w, m, v * v], g, step=6, learning_rate=0.1), theirs, rtol=1e-4)
    theirs = [tf.Variable(part) for part in (w, v * v)]
    tf.raw_ops.ResourceApplyAdagradV2(var=theirs[0].handle, accum=theirs[1].handle, lr=0.1, epsilon=1e-8, grad=g)
    np.testing.assert_allclose(updated([w, v * v], g, type="adagrad", learning_rate=0.1), theirs, atol=1e-6)


def test_embeddings_follow_the_layers_through_settings_unless_they_have_their_own():
    def rates(**optimizer):
        job = Job.of(workdir="unused", label={"column": "y"}, features=[{"columns": "x"}], optimizer=optimizer)
        settings = job.settings()
        assert Job.of(**settings) == job
        settings["optimizer"]["layers"] = {"learning_rate": 0.5}
        changed = Job.of(**settings).optimizer
        return changed.layers.learning_rate, changed.embeddings.learning_rate

    assert rates(layers={"learning_rate": 0.1}) == rates(wide={"l1": 1}) == (0.5, 0.5)
    assert rates(embeddings={"learning_rate": 0.1}) == (0.5, 0.1)


def test_clipping():
    gradient, plain = [[3, 4], [0.3, 0.4]], {"type": "sgd", "learning_rate": 1}
    zeros = [np.zeros((2, 2))]
    np.testing.assert_allclose(-updated(zeros, gradient, clip_value=1, **plain)[0], [[1, 1], [0.3, 0.4]])
    np.testing.assert_allclose(
        -updated(zeros, gradient, by_row=True, clip_norm=1, **plain)[0], [[0.6, 0.8], [0.3, 0.4]]
    )


@pytest.mark.parametrize(
    ("settings", "step", "rate"),
    [
        ({"schedule": "staircase"}, 1999, 0.5),
        ({"schedule": "staircase"}, 2000, 0.25),
        ({"schedule": "exponential", "decay_rate": 0.999, "decay_steps": 1}, 100, 0.999**100),
        ({"schedule": "linear"}, 500, 0.75),
        ({"schedule": "cosine"}, 5000, 0.5),
        ({"warmup_steps": 10}, 4, 0.5),
    ],
)
def test_schedules(settings, step, rate):
    assert float(Optimizer(learning_rate=2, **settings).build(Adam).rate(context(step, 0.5))) == pytest.approx(
        rate, 1e-4
    )


@pytest.mark.parametrize(
    "settings",
    [{"type": "ftrl", "l1": 0.1}, {"type": "adam"}, {"update": "global"}, {"type": "adagrad"}, {"type": "sgd"}],
    ids=str,
)
def test_the_sparse_form_is_the_dense_form_on_the_touched_rows(settings):
    optimizer = Optimizer(learning_rate=0.1, weight_decay=0.1, **settings)
    table = table_of(spec_of(3, optimizer), 8, ("normal", 1.0), seed=0)
    update, random = compiled_update(table), np.random.default_rng(0)
    for step, ids in enumerate([[1, 5, 1, 1, 2], [5, 7, 7, 0, 5]]):
        before, gradients = table.state.numpy(), random.normal(size=(5, 3)).astype(np.float32)
        dense = np.zeros((len(before), 3), np.float32)
        np.add.at(dense, ids, gradients)
        distinct, index = tf.unique(ids)
        update(distinct, tf.math.unsorted_segment_sum(gradients, index, 3), context(step))
        expected = np.hstack(
            optimizer_of(optimizer).update(
                tf.split(before, len(table.spec.parts), 1), tf.constant(dense), context(step), by_row=True
            )
        )
        moved = np.isin(np.arange(len(before)), ids) | (optimizer.update == "global")
        np.testing.assert_allclose(table.state.numpy()[moved], expected[moved], atol=1e-6)
        np.testing.assert_array_equal(table.state.numpy()[~moved], before[~moved])


def test_first_values_depend_on_the_row_and_not_on_the_shard():
    spec = spec_of(8, Optimizer(type="sgd"))
    whole = table_of(spec, 3000, ("normal", 2.0), seed=0).state.numpy()[:3000]
    np.testing.assert_allclose(
        table_of(spec, 3000, ("normal", 2.0), 0, shard=1, shards=3).state[:1000], whole[1::3], atol=1e-6
    )
    assert (whole.mean(), whole.std()) == pytest.approx((0, 2), abs=0.05)
    assert np.abs(np.corrcoef(whole.T) - np.eye(8)).max() < 0.08


def test_an_update_is_one_scatter_into_the_table_where_it_lies():
    table = table_of(spec_of(3, Optimizer()), 100_000, ("constant", 0.0), seed=0)
    update = compiled_update(table)
    program = update.experimental_get_compiler_ir(tf.constant([1, 5]), tf.ones([2, 3]), context(0))("optimized_hlo")
    as_large = set(re.findall(r"= f32\[100002,\d+\]\S* ([\w-]+)\(", program))
    assert as_large - {"parameter", "get-tuple-element", "fusion"} in IN_PLACE
    assert "input_output_alias" in program
