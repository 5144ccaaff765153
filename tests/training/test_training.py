import math
import re
import shutil
import subprocess
import sys
from pathlib import Path
from threading import Event

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

import sparkwide
from sparkwide import Job, JobError, TrainingError
from sparkwide.config import Train
from sparkwide.dataset.stage import encode
from sparkwide.dataset.stream.batches import Stream
from sparkwide.dataset.stream.order import BatchShard
from sparkwide.errors import Interrupted
from sparkwide.models.model import DenseModel
from sparkwide.training import loop
from sparkwide.training.cluster.stage import train
from sparkwide.training.group import Group
from sparkwide.training.plan import Assignment, Training
from sparkwide.training.replica import Replica
from sparkwide.training.state import TrainState, Validation
from sparkwide.training.step import Step
from tests import generated
from tests.paths import ROOT
from tests.running import IN_PLACE, changed, on_copy, report_of, tables_of, train_here

FRESH_ROWS = generated.clicks(1500, seed=1)


def test_each_epoch_sees_each_row_once_and_the_model_learns(trained):
    rows = pq.read_metadata(Path(trained.job.workdir, "encoded/train/part-00000.parquet")).num_rows
    assert [epoch["rows"] for epoch in report_of(trained.job)["epochs"]] == [rows] * 3
    assert roc_auc_score(FRESH_ROWS["click"], trained.result.model.predict(FRESH_ROWS)) > 0.77


@pytest.mark.slow
def test_replicas_shards_and_xla_do_not_change_the_model(trained, tmp_path, monkeypatch):
    model = {
        "type": "din",
        "embedding_dim": 4,
        "hidden": [8],
        "activation": "dice",
        "batch_norm": True,
        "dropout": 0.2,
        "norm_group": 16,
    }
    predictions = []
    for replicas, sharded, with_xla in [(1, False, 0), (3, True, 0), (1, False, 1), (3, False, 1), (3, True, 1)]:
        monkeypatch.setattr(loop, "SHORT_STEPS", 0 if with_xla else math.inf)
        folder = tmp_path / str(len(predictions))
        job = on_copy(trained.job, folder, model=model, train__shard_tables=sharded, train__epochs=2)
        last = train_here(job, replicas)
        predictions.append(last.predict(FRESH_ROWS))
        assert report_of(job)["epochs"][0]["rows"] == report_of(trained.job)["epochs"][0]["rows"]
    np.testing.assert_allclose(predictions[1:], [predictions[0]] * 4, atol=1e-4)

    # DIN's prediction ignores padding, and the rest of its batch.
    row = FRESH_ROWS.slice(0, 1).to_pylist()[0] | {"seen": [3, 4]}
    padded = last.predict([row | {"seen": [None, 3, None, 4]}, *FRESH_ROWS.slice(1, 50).to_pylist()])
    assert padded[0] == pytest.approx(last.predict([row])[0], abs=1e-6)


@pytest.mark.slow
def test_two_workers_give_one_workers_losses_and_table_rows(spark, trained, tmp_path):
    """Paddle's network and test, with the second run in Spark barrier tasks."""
    sgd = {
        "type": "sgd",
        "learning_rate": 0.1,
        "weight_decay": 0.001,
        "schedule": "exponential",
        "decay_rate": 0.999,
        "decay_steps": 1,
    }
    paddle = {
        "embedding_dim": 128,
        "combine": "sum",
        "hidden": [64, 32, 1],
        "join": "learned",
        "output": "softmax",
        "initializer": "constant",
    }
    settings = {
        "model": paddle,
        "optimizer": {"wide": sgd, "layers": sgd},
        "train": {"steps": 60, "batch_size": 101, "display_steps": 1},
    }
    one = on_copy(trained.job, tmp_path / "one", **settings)
    two = on_copy(trained.job, tmp_path / "two", **settings, train__workers=2)
    train_here(one)
    train(spark, two)
    assert (report_of(two)["workers"], len(report_of(two)["losses"])) == (2, 60)
    np.testing.assert_allclose(report_of(two)["losses"], report_of(one)["losses"], atol=1e-5)
    for name, table in tables_of(one).items():
        assert np.ptp(table) > 1e-4
        np.testing.assert_allclose(tables_of(two)[name], table, atol=1e-6)


@pytest.mark.slow
def test_a_stopped_run_saves_and_resumes_to_the_same_model_on_other_replicas(trained, tmp_path):
    job, stop = on_copy(trained.job, tmp_path), Event()
    stop.set()
    with pytest.raises(Interrupted):
        train_here(changed(job, train__shard_tables=True), replicas=2, stop=stop)
    resumed = train_here(job)
    assert 0 < report_of(job)["resumed_from_step"] < report_of(job)["steps"]
    assert [epoch["rows"] for epoch in report_of(job)["epochs"]] == [
        e["rows"] for e in report_of(trained.job)["epochs"]
    ]
    np.testing.assert_allclose(resumed.predict(FRESH_ROWS), trained.result.model.predict(FRESH_ROWS), atol=1e-5)
    assert Training.of(changed(job, optimizer__wide__l1=1)).checkpoints.latest() is None


FAILS_ON_ONE_REPLICA = """
import sys
from sparkwide import Job
from sparkwide.training.loop import Loop
from tests.running import train_here

Loop.run = lambda loop: 1 / loop._group.rank
train_here(Job.model_validate_json(sys.argv[1]), replicas=2)
"""


@pytest.mark.slow
def test_a_replica_that_waits_for_a_failed_one_does_not_keep_the_process_alive(trained, tmp_path):
    job = on_copy(trained.job, tmp_path).model_dump_json(exclude_unset=True)
    arguments = [sys.executable, "-c", FAILS_ON_ONE_REPLICA, job]
    ended = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert ended.returncode != 0  # It is an abort if the other replica is still on its way to the collective.
    assert "ZeroDivisionError" in ended.stderr


def test_a_step_is_the_gradient_worked_out_by_hand_and_touches_only_its_rows(spark, tmp_path):
    """Three rows on four replicas. Weight decay would move any other row that the step touched."""
    rows = spark.createDataFrame([(1, [0, 0, 2], 2.0), (0, [2], 1.0), (0, [], 3.0)], "y int, x array<int>, w double")
    job = Job.of(
        workdir=str(tmp_path),
        label={"column": "y", "weight": "w"},
        split={"valid": 0, "test": 0},
        features=[{"columns": "x", "encoding": "ids", "buckets": 4}],
        model={"type": "wide", "initializer": "constant", "init_scale": 0.5},
        optimizer={"wide": {"type": "sgd", "learning_rate": 1, "weight_decay": 0.1}},
        train={"steps": 1},
    )
    encode(spark, job, rows)
    train_here(job, replicas=4)
    first, second = (1 / (1 + math.exp(-(math.log(2 / 4) + total))) for total in (1.5, 0.5))
    gradients = np.array([2 * 2 * (first - 1), 0, 2 * (first - 1) + second, 0, 0]) / 6
    expected = 0.5 - np.where(gradients, gradients + 0.05, 0)
    np.testing.assert_allclose(tables_of(job)["wide.weights.npy"][:, 0], expected, atol=1e-6)
    assert report_of(job)["epochs"][0]["rows"] == 3


@pytest.mark.slow
def test_the_compiled_step_neither_copies_nor_sweeps_a_table(trained):
    """XLA decides for itself what it updates in place, so we read what it has made of the step."""
    replica = Replica(Training.of(trained.job), Group())
    stream = Stream(replica.training.encoded, "train", BatchShard.of(8))
    step = Step(replica, stream, learns=True)
    (prepared,) = step.feeder.prepare(stream.chunks(range(2)))
    (span,) = step.feeder.spans(prepared)
    compiled, calls = step._run, []
    step._run = lambda *arguments: calls.append(arguments) or compiled(*arguments)
    step.run(span, range(2))

    program = compiled.experimental_get_compiler_ir(*calls[0])(stage="optimized_hlo")
    heights = "|".join(str(table.state.shape[0]) for table in replica.tables)
    table_sized = set(re.findall(rf"= f32\[(?:{heights})\b\S* ([\w-]+)\(", program))
    assert table_sized - {"parameter", "get-tuple-element", "fusion"} in IN_PLACE
    assert re.search(r"s32\[4\]\S* parameter\(", program.partition("ENTRY")[2]), "the counters were compiled in"


def test_a_loss_that_turns_nan_names_its_step_and_keeps_the_last_checkpoint(trained, tmp_path):
    exploding = {"type": "sgd", "learning_rate": 1e6}
    job = on_copy(
        trained.job, tmp_path, optimizer__layers=exploding, model__activation="linear", train__checkpoint_steps=1
    )
    with pytest.raises(TrainingError, match=r"NaN or infinite at step \d") as error:
        train_here(job)
    checkpoint = Training.of(job).checkpoints.latest()
    assert f"step {checkpoint.state.step + 1}." in str(error.value)
    assert all(np.isfinite(np.load(file)).all() for file in checkpoint.root.as_path().glob("*.npy"))
    assert not (tmp_path / "model").exists()


def test_validation_slows_down_stops_early_and_keeps_the_best():
    settings, state, stops = Train(patience=3, plateau_factor=0.5, plateau_patience=2), TrainState(), []
    for step, loss in enumerate([0.5, 0.6, 0.4, 0.45, 0.41, 0.5], start=1):
        state = state.after_validation(Validation(step=step, loss=loss), settings)
        stops.append(state.stops_early(settings))
    assert (stops, state.kept_step(settings), state.rate_scale) == ([False] * 5 + [True], 3, 0.5)


@pytest.mark.parametrize(
    "settings",
    [
        {
            "model": {"type": "deepfm", "hidden": [], "embedding_dim": 4},
            "optimizer__wide": {"type": "sgd", "learning_rate": 1e-20},  # so that only the pairs can learn
            "train__tensorboard": True,
        },
        {"model": {"type": "finalnet", "hidden": [8], "embedding_dim": 4}, "train__precision": "float16"},
        {"model": {"type": "dcn", "cross_rank": 4, "hidden": [8], "embedding_dim": 4}, "train__precision": "bfloat16"},
        {
            "model": {"type": "wide", "depth": 1, "towers": 2},
            "optimizer__wide": {"type": "adam", "learning_rate": 0.01, "update": "global"},
        },
    ],
    ids=lambda settings: settings["model"]["type"],
)
@pytest.mark.usefixtures("with_xla")
@pytest.mark.slow
def test_every_model_learns(trained, tmp_path, settings):
    job = on_copy(trained.job, tmp_path, optimizer__layers={"learning_rate": 0.01}, **settings)
    least = 0.74 if job.model.type == "deepfm" else 0.76  # pairs alone can hardly express a single column's effect
    assert roc_auc_score(FRESH_ROWS["click"], train_here(job).predict(FRESH_ROWS)) > least
    assert bool(list(tmp_path.glob("tensorboard/events.*"))) == job.train.tensorboard
    assert "total" in (tmp_path / "model/summary.txt").read_text()
    if job.model.towers > 1:
        assert not np.allclose(*np.split(tables_of(job)["wide.weights.npy"], 2, axis=1), atol=1e-3)


@pytest.mark.slow
def test_a_users_network_trains_and_scores_without_its_code(trained, tmp_path, monkeypatch):
    shutil.copy(ROOT / "conf/networks/gated.py", tmp_path / "own_network.py")
    monkeypatch.syspath_prepend(tmp_path)
    model = {"type": "custom", "network": "own_network:Gated", "arguments": {"units": 8}, "embedding_dim": 4}
    job = on_copy(trained.job, tmp_path / "work", model=model, optimizer__layers={"learning_rate": 0.01})
    model = train_here(job, replicas=2)
    (tmp_path / "own_network.py").unlink()
    monkeypatch.delitem(sys.modules, "own_network")
    assert roc_auc_score(FRESH_ROWS["click"], model.predict(FRESH_ROWS)) > 0.76


class Recurrent(keras.Layer):
    def __init__(self, outputs):
        super().__init__()
        self.cell, self.head = keras.layers.GRU(4), keras.layers.Dense(outputs)

    def call(self, inputs):
        return self.head(self.cell(inputs["sequences"]["seen"]))


def test_a_recurrent_network_of_the_users_does_without_cudnn(trained):
    model = {"type": "custom", "network": f"{__name__}:Recurrent", "embedding_dim": 4}
    training = Training.of(job := changed(trained.job, model=model))
    (layer,) = DenseModel(job.model, training.encoded.encoder, training.layout, 0).network._layers.values()
    assert layer.cell.use_cudnn is False


@pytest.mark.slow
def test_regression_survives_wild_numbers(spark, tmp_path):
    x = np.random.default_rng(0).normal(size=2000)
    wild = np.resize([-3, math.nan, math.inf, 1e30, -math.inf, 5], 2000)
    rows = pa.table(
        {"y": 1000 + 50 * x, "x": x, "wild": wild, "constant": np.ones(2000), "empty": pa.nulls(2000, pa.float64())}
    )
    job = Job.of(
        workdir=str(tmp_path),
        input={"path": generated.write(rows, tmp_path / "rows.parquet")},
        label={"column": "y", "task": "regression"},
        features=[{"columns": "*", "encoding": "numeric"}],
    )
    encode(spark, job)
    model = train_here(job)
    assert np.abs(model.predict(rows) - rows["y"]).mean() < 3
    assert np.isfinite(model.predict([{"x": 1e300, "wild": None, "constant": -math.inf, "empty": 7}])).all()


def test_a_warm_start_under_other_ftrl_settings_keeps_its_weights(spark, tmp_path):
    def predictions(name, wide, **train):
        job = Job.of(
            workdir=str(tmp_path / name),
            input={"path": generated.write(generated.clicks(1000), tmp_path / "rows.parquet")},
            label={"column": "click"},
            split={"valid": 0, "test": 0},
            features=[{"columns": "site", "buckets": 99}, {"columns": "price", "encoding": "numeric"}],
            model={"type": "wide"},
            optimizer={"wide": wide},
            train={"epochs": 1, **train},
        )
        encode(spark, job)
        return train_here(job).predict(generated.clicks(50, seed=1))

    before = predictions("first", {"learning_rate": 0.2})
    after = predictions("second", {"learning_rate": 1e-5, "l1": 0.5}, init_from=str(tmp_path / "first/model"))
    assert before.std() > 0.1
    np.testing.assert_allclose(after, before, atol=1e-3)


@pytest.mark.slow
def test_a_warm_start_keeps_rows_gives_new_ones_and_forgets_old_ones(spark, tmp_path):
    def day(number, items, **train):
        rows = pa.table(
            {"item": np.resize(items, 400), "n": np.arange(400.0) + number / 10, "y": np.arange(400) % 3 == 0}
        )
        job = Job.of(
            workdir=str(tmp_path / str(number)),
            input={"path": generated.write(rows, tmp_path / f"{number}.parquet")},
            label={"column": "y"},
            features=[
                {"columns": "item", "encoding": "onehot", "forget_after": 2},
                {"columns": "n", "encoding": "bucketize"},
                {"columns": "n", "encoding": "numeric"},
            ],
            model={"type": "wide"},
            optimizer={"wide": {"learning_rate": 0.1 if number == 1 else 1e-9, "type": "adagrad"}},
            train={"epochs": 1, **train},
        )
        encoded = encode(spark, job)
        train_here(job)
        vocabulary = encoded.vocabularies.read("item", ["value", "id"]).to_pydict()
        return job, encoded, dict(zip(vocabulary["value"], vocabulary["id"], strict=True))

    first, first_encoded, first_ids = day(1, list("abc"))
    second, second_encoded, second_ids = day(2, list("abd"), init_from=f"{first.workdir}/model", learn_held_out=True)
    assert second_ids == first_ids | {"d": 5}
    assert second_encoded.encoder.features[1:] == first_encoded.encoder.features[1:]
    assert second_encoded.manifest.carried_over == first_encoded.rows("valid") + first_encoded.rows("test")
    before, after = (tables_of(job)["wide.weights.npy"][:, 0] for job in (first, second))
    np.testing.assert_allclose(after, np.insert(before, 5, 0), atol=1e-6)
    accumulated = [np.load(Path(job.workdir, "model/state/wide.n.npy"))[2:5] for job in (first, second)]
    assert (accumulated[1] >= accumulated[0]).all()

    _, _, third_ids = day(3, list("abd"), init_from=f"{second.workdir}/model")
    fourth, _, fourth_ids = day(4, list("abde"), init_from=str(tmp_path / "3/model"))
    assert "c" in third_ids
    assert fourth_ids == {"a": first_ids["a"], "b": first_ids["b"], "d": 5, "e": first_ids["c"]}
    assert abs(tables_of(fourth)["wide.weights.npy"][fourth_ids["e"]]) < 1e-6 < abs(before[first_ids["c"]])

    for change, message in [
        ({"label__task": "regression"}, "label.task changed"),
        ({"model__towers": 2}, "model.towers changed"),
        ({"train__init_from": str(tmp_path / "typo")}, "no model in .*typo"),
    ]:
        with pytest.raises(JobError, match=message):
            sparkwide.run(changed(second, **change), spark=spark)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train__workers": 64}, "train.workers is 64"),
        ({"model__embedding_dim": 10**9}, "model.embedding_dim"),
        ({"train__gpus": 64}, "train.gpus is 64"),
    ],
)
def test_what_cannot_run_is_refused_with_its_setting(spark, trained, tmp_path, settings, message):
    with pytest.raises(JobError, match=message):
        train(spark, on_copy(trained.job, tmp_path, **settings))
    assert not (tmp_path / "checkpoints").exists()


def test_workers_on_one_machine_divide_its_gpus_unless_spark_assigned_them(trained):
    def share(index, visible, **changes):
        place = {"index": index, "addresses": ("a:1", "b:1", "a:2"), "all_gpus": ([], [], [])} | changes
        return Assignment.of(Training.of(trained.job)).model_copy(update=place).own_share(visible)

    assert [share(index, "01234") for index in range(3)] == ["01", "01234", "23"]
    assert share(2, "0", all_gpus=(["0"], ["0"], ["1"])) == "0"
    with pytest.raises(JobError, match="2 workers would share 1 GPU"):
        share(2, "0")
