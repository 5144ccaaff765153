"""Averaged weights, decay by absence, ensembles, embeddings of numbers, and pretrained vectors."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

from sparkwide import DataError, Job
from sparkwide.config import Optimizer
from sparkwide.dataset.stage import encode
from sparkwide.models.layers.piecewise import piecewise_linear
from sparkwide.models.optimizers import StepContext, optimizer_of
from sparkwide.models.scope import Scope
from sparkwide.storage.location import Location
from sparkwide.training.state import TrainState, Validation
from sparkwide.tuning.study import Study
from tests import generated
from tests.running import changed, on_copy, report_of, tables_of, train_here


def test_a_row_that_rests_catches_up_with_an_average_taken_at_every_step():
    random, settings = np.random.default_rng(0), Optimizer(type="sgd", learning_rate=0.5)
    optimizer = optimizer_of(settings, average_rate=0.2, absence_rate=0.1, for_table=True)
    state, weight, history, last = [tf.ones([1, 1]), tf.zeros([1, 1]), tf.zeros([1, 1])], 1.0, [], None
    for step in range(30):
        if step in (3, 4, 9, 25):
            gradient = random.normal()
            weight = weight * (1 if last is None else 1 - min(1, 0.1 * (step - last - 1))) - 0.5 * gradient
            context, last = StepContext(tf.constant(step), tf.constant(0), tf.constant(1.0)), step
            state = optimizer.update(state, tf.fill([1, 1], np.float32(gradient)), context, by_row=True)
        history.append(weight)
        average = np.average(history, weights=np.exp(0.2 * np.arange(step + 1)))
        served = optimizer.serving_weights(dict(zip(optimizer.parts, state, strict=True)), step + 1)
        assert served.numpy().item() == pytest.approx(average, abs=1e-5)


def test_a_piecewise_linear_embedding_interpolates_between_its_edges():
    scope, edges, x = Scope(0, tf.float32), [[-1, 0, 2], [0, 1]], np.linspace(-2, 3, 11, dtype=np.float32)
    found = piecewise_linear(scope, tf.constant(np.column_stack([x, x])), edges, 1).numpy()
    for own, slopes, column in zip(edges, scope.parameters["kernel"].variable.numpy()[..., 0], found.T, strict=True):
        steps = slopes[: len(own) - 1]
        np.testing.assert_allclose(column, np.interp(x, own, np.append(0, steps.cumsum()) - steps.sum() / 2), atol=1e-6)


@pytest.mark.slow
def test_a_member_of_an_ensemble_learns_as_it_would_alone(trained, tmp_path):
    settings = {"model": {"type": "wide"}, "train": {"steps": 20, "batch_size": 100, "validations": 16, "patience": 0}}
    train_here(alone := on_copy(trained.job, tmp_path / "alone", **settings))
    train_here(together := on_copy(trained.job, tmp_path / "two", **settings, model__towers=2, model__ensemble=True))
    np.testing.assert_allclose(*(tables_of(job)["wide.weights.npy"][:, 0] for job in (together, alone)), atol=1e-6)
    assert [x["step"] for x in report_of(alone)["validations"]] == [3, 6, 9, 12, 15, 18, 20]


def test_tabm_predicts_the_mean_of_its_members_as_numpy_computes_them(spark, tmp_path):
    x = np.random.default_rng(0).normal(size=(400, 3)).astype(np.float32)
    path = generated.write(pa.table({"x": x.tolist(), "y": x[:, 0] * x[:, 1]}), tmp_path / "rows.parquet")
    job = Job.of(
        workdir=str(tmp_path / "work"),
        input={"path": path},
        label={"column": "y", "task": "regression", "standardize": False},
        features=[{"columns": "x", "encoding": "vector", "transform": "none"}],
        model={"type": "tabm", "members": 3, "hidden": [6, 4]},
        optimizer={"layers": {"learning_rate": 0.05}},
        train={"steps": 30, "keep": "last"},
    )
    prior, model = encode(spark, job).encoder.target.prior[0], train_here(job)
    stored = np.load(tmp_path / "work/model/state/layers.npz")
    w = {name.removeprefix("tower0/").removesuffix(":0"): stored[name] for name in stored}
    h = (x @ w["hidden0/kernel0"] + w["hidden0/bias"])[:, None] * w["signs"] * (1 + w["scales"])
    h = np.maximum(h + w["hidden0/member_bias"].reshape(3, 6), 0)
    h = np.maximum(h @ w["hidden1/kernel0"] + w["hidden1/member_bias"].reshape(3, 4), 0)
    members = np.einsum("rmh,mh->rm", h, w["output/kernel"][..., 0]) + w["output/bias"].ravel()
    np.testing.assert_allclose(model.predict(pq.read_table(path)), prior + members.mean(axis=1), atol=1e-4)
    assert members.std(axis=1).mean() > 0.01


@pytest.mark.slow
def test_embeddings_start_from_pretrained_vectors_and_frozen_ones_stay(spark, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(25, 3)).astype(np.float32)
    table = generated.write(
        pa.table({"item": np.arange(25).astype(str), "v": vectors.tolist()}), tmp_path / "v.parquet"
    )
    feature = {"columns": "item", "embedding_dim": 3, "pretrained": table}
    features = [feature | {"encoding": "onehot", "frozen": True}, feature | {"buckets": 100_000}]
    clicks = generated.write(generated.clicks(600), tmp_path / "clicks.parquet")
    job = Job.of(**generated.settings(tmp_path, clicks, features=features, train={"steps": 5, "average": 1}))
    encode(spark, job)
    model = train_here(changed(job, train__shard_tables=True), replicas=2)
    frozen, moving = (np.array(model.embeddings(x, range(25))["vector"].to_pylist()) for x in ("item", "item:hash"))
    np.testing.assert_array_equal(frozen, vectors)
    assert 0 < np.abs(moving - vectors).max() < 0.01

    pq.write_table(pa.table({"item": [1], "v": [[1.0, 2.0]]}), table)
    with pytest.raises(DataError, match="vectors of 2 numbers, but embedding_dim is 3"):
        train_here(job)


def test_a_trial_ends_once_it_trails_the_median_of_the_others(tmp_path):
    study = Study(Location.of(tmp_path), {"model.hidden": ([8], [4, 4])}, seed=0)
    for losses in ([5, 4, 1], [5, 2, 3], [5, 3], [5, 6, 6]):
        assert study.pruning_losses(grace=1) == ()
        study.save(study.ask().changed(losses=losses, score=min(losses)))
    pruning_losses = Study(Location.of(tmp_path), {}, seed=0).pruning_losses(grace=1)
    assert (pruning_losses[1:], study.best.number) == ((3.5, 2.5), 0)

    def trails(*losses):
        return TrainState(validations=[Validation(step=1, loss=loss) for loss in losses]).trails(pruning_losses)

    assert [trails(9), trails(9, 4), trails(3, 9), trails(3, 9, 9)] == [False, True, False, True]
