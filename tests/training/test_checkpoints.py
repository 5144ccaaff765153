"""Training goes on from where it was, and never from what is damaged."""

import json
import multiprocessing
import shutil
from collections import defaultdict
from pathlib import Path
from threading import Event

import numpy as np
import pytest
import xxhash

import sparkwide
from sparkwide import DataError, JobError, SparkwideError
from sparkwide.dataset.stage import encode
from sparkwide.inference import cache
from sparkwide.models.bundle import LAYERS, Bundle
from sparkwide.progress import Listener
from sparkwide.storage import checksums
from sparkwide.storage.location import Location
from sparkwide.training import saving
from sparkwide.training.cluster.stage import train
from sparkwide.training.loop import Loop
from sparkwide.training.plan import Training
from tests import generated
from tests.paths import STORED
from tests.running import changed, on_copy, report_of, tables_of, train_here

ROWS = generated.clicks(50, seed=1)


@pytest.fixture(scope="module")
def finished(spark, tmp_path_factory):
    """Three epochs of ten steps, in which every validation after the first halves the rates."""
    folder = tmp_path_factory.mktemp("finished")
    settings = generated.settings(
        folder,
        generated.write(generated.clicks(1200), folder / "clicks.parquet"),
        features=[{"columns": "site", "encoding": "onehot"}, {"columns": "item", "encoding": "onehot"}],
        model={"type": "wide_deep", "embedding_dim": 2, "hidden": [4]},
        train={"epochs": 3, "batch_size": 100, "patience": 0, "min_delta": 1, "plateau_factor": 0.5},
    )
    encode(spark, job := sparkwide.Job.of(**settings))
    train_here(job, replicas=2)
    assert report_of(job)["steps"] == report_of(job)["kept_step"] == 30
    return job


@pytest.fixture
def job(finished, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARKWIDE_CACHE", str(tmp_path / "cache"))
    return changed(finished, workdir=str(shutil.copytree(finished.workdir, tmp_path / "work")))


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[-1] ^= 1
    file.write_bytes(content)


def same_model(job, other):
    for name, table in tables_of(job).items():
        np.testing.assert_allclose(table, tables_of(other)[name], atol=1e-6)
    for key in ("rows", "loss", "valid_loss"):
        np.testing.assert_allclose(*([epoch[key] for epoch in report_of(x)["epochs"]] for x in (job, other)), 1e-5)


@pytest.mark.slow
def test_raising_steps_or_epochs_goes_on_to_the_model_of_one_longer_run(finished, tmp_path):
    resumed = []
    job = on_copy(finished, tmp_path)
    for settings in ({"train__steps": 14}, {"train__epochs": 2}, {}):
        longer = changed(job, **settings)
        assert Training.of(longer).trained() is None
        train_here(longer)
        resumed.append(report_of(job)["resumed_from_step"])
    assert resumed == [0, 14, 20]
    same_model(job, finished)


@pytest.mark.slow
def test_a_checkpoint_written_while_training_goes_on_holds_the_weights_of_its_own_step(finished, tmp_path, monkeypatch):
    write, save, later, held_back = saving.Saver._write, saving.Saver.save, defaultdict(Event), []

    def late_write(self, folder, tables):
        if (step := int(folder.name[-9:])) < 30:  # It starts only when the next checkpoint is due.
            held_back.append(later[self, step + 10].wait(60))
        return write(self, folder, tables)

    def noted_save(self, state, waits):
        later[self, state.step].set()
        save(self, state, waits=waits)

    monkeypatch.setattr(saving, "LARGE_BYTES", 0)
    monkeypatch.setattr(saving.Saver, "_write", late_write)
    monkeypatch.setattr(saving.Saver, "save", noted_save)
    train_here(job := on_copy(finished, tmp_path), replicas=2)
    assert held_back == [True] * 4
    ours, theirs = (Training.of(x).checkpoints.finished() for x in (job, finished))
    assert list(ours) == [20, 30]
    for step, checkpoint in ours.items():
        tables = {name: value for name, value in theirs[step].manifest.checksums.items() if name != LAYERS}
        assert not checksums.damage(checkpoint.root, tables)


@pytest.mark.slow
def test_where_few_rows_change_only_those_are_written_and_they_resume_to_the_same_model(
    spark, finished, tmp_path, monkeypatch, caplog
):
    roomy = [{"columns": ["site", "item"], "buckets": 5000}]
    encode(spark, plain := changed(finished, workdir=str(tmp_path / "plain"), features=roomy, train__keep="last"))
    train_here(plain)
    monkeypatch.setattr(saving, "LARGE_BYTES", 0)
    job = on_copy(plain, tmp_path / "work", train__checkpoint_steps=4, train__shard_tables=True)
    train_here(changed(job, train__epochs=2), replicas=2)
    found = Training.of(job).checkpoints.finished()
    assert {step: checkpoint.manifest.base for step, checkpoint in found.items()} == {4: None, 16: 4, 20: 4}
    base, latest = (sum(file.size for file in found[step].root.files()) for step in (4, 20))
    assert latest < base / 5

    damaged = changed(job, workdir=str(shutil.copytree(job.workdir, tmp_path / "damaged")))
    train_here(job)
    assert report_of(job)["resumed_from_step"] == 20
    same_model(job, plain)

    flip_a_bit(file := tmp_path / "damaged/checkpoints/step-000000004/wide.weights.1.npy")
    with caplog.at_level("INFO", "sparkwide"):
        train_here(damaged)
    assert (str(file) in caplog.text, report_of(damaged)["resumed_from_step"]) == (True, 0)
    same_model(damaged, plain)


@pytest.mark.parametrize("file", ["embeddings0.weights.1.npy", "manifest.json"])
@pytest.mark.slow
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(finished, job, file, caplog):
    folder = Path(job.workdir, "checkpoints")
    assert sorted(child.name for child in folder.iterdir()) == ["step-000000020", "step-000000030"]
    (notes := folder / "step-notes").mkdir()
    (notes / "manifest.json").write_text("mine")
    flip_a_bit(damaged := folder / "step-000000030" / file)
    with caplog.at_level("INFO", "sparkwide"):
        train_here(job)
    assert str(damaged) in caplog.text
    assert report_of(job)["resumed_from_step"] == 20
    assert (notes / "manifest.json").read_text() == "mine"
    same_model(job, finished)


def test_a_checkpoint_whose_best_model_is_damaged_is_not_resumed(job):
    folder = Path(job.workdir, "checkpoints")
    latest = json.loads((file := folder / "step-000000030/manifest.json").read_text())
    latest["state"]["best"]["step"] = 20
    file.write_text(json.dumps(latest))
    flip_a_bit(folder / "step-000000020/layers.npz")
    (checkpoints := Training.of(job).checkpoints).recover(30, Listener())
    assert checkpoints.latest() is None


@pytest.mark.parametrize("file", ["wide.z.0.npy", "wide.weights.0.npy"])
def test_no_model_is_published_from_a_checkpoint_that_is_damaged_in_any_replicas_share(job, file, monkeypatch):
    model_id, run = report_of(job)["model_id"], Loop.run

    def run_and_damage(loop):
        run(loop)
        loop._group.wait_for_all()  # The other replica may still be restoring from the file.
        if loop._group.rank == 0:
            flip_a_bit(damaged)

    damaged = Path(job.workdir, "checkpoints/step-000000030", file)
    monkeypatch.setattr(Loop, "run", run_and_damage)
    with pytest.raises(DataError, match=f"{damaged} has changed"):
        train_here(job, replicas=2)
    assert Training.of(job).model().model_id == model_id


@pytest.mark.parametrize("pattern", ["saved_model/assets/wide*", "saved_model/variables/*data*", "vocab*/**/*.parquet"])
def test_a_bundle_is_read_once_on_a_host_and_a_later_change_is_noticed(job, pattern, monkeypatch):
    root, read, checksum = Path(job.workdir, "model"), [], checksums.checksum
    monkeypatch.setattr(checksums, "checksum", lambda file, *rest: read.append(file.path) or checksum(file, *rest))
    file = next(root.glob(pattern))
    for _ in range(3):
        sparkwide.load(root)
    assert read.count(str(file)) == 1
    assert checksum(Location.of(file)) == xxhash.xxh3_64_hexdigest(file.read_bytes())
    flip_a_bit(file)
    with pytest.raises(DataError, match=f"{file} has changed"):
        sparkwide.load(root)


@pytest.mark.slow
def test_a_warm_start_lets_a_features_rate_change_and_refuses_a_damaged_parent(spark, job, tmp_path):
    still = {"type": "adam", "learning_rate": 1e-12}
    warm = changed(
        job,
        workdir=str(tmp_path / "warm"),
        optimizer={"layers": still, "wide": {"learning_rate": 0.05}},
        features__0__optimizer=still | {"learning_rate": 0.01},
        train={"init_from": f"{job.workdir}/model", "steps": 3, "absence_decay": 0},
    )
    encode(spark, warm)
    model = train_here(warm)
    before, after = tables_of(job)["embeddings0.weights.npy"], tables_of(warm)
    sites = len(after["embeddings0.weights.npy"])
    np.testing.assert_allclose(after["embeddings1.weights.npy"], before[sites:], atol=1e-7)
    assert 1e-3 < np.abs(after["embeddings0.weights.npy"] - before[:sites]).max() < 0.2
    assert np.corrcoef(model.predict(ROWS), sparkwide.load(f"{job.workdir}/model").predict(ROWS))[0, 1] > 0.95

    wider = changed(warm, features__0__embedding_dim=3, workdir=str(tmp_path / "wider"))
    with pytest.raises(JobError, match="'site', embedding_dim changed from 2 to 3"):
        sparkwide.run(wider, spark=spark)
    flip_a_bit(damaged := Path(job.workdir, "model/state/wide.n.npy"))
    with pytest.raises(DataError, match=f"{damaged} has changed"):
        train(None, warm, force=True)


def test_a_key_from_a_later_release_does_not_damage_a_bundle(job):
    file = Path(job.workdir, "model/manifest.json")
    manifest = json.loads(file.read_text())
    for keys in (manifest["model"], manifest["optimizer"]["layers"], manifest["layout"]["tables"][0]["optimizer"]):
        keys |= {"type": "of the future", "new_key": 1}
    expected = sparkwide.load(file.parent).predict(ROWS)
    file.write_text(json.dumps(manifest))
    np.testing.assert_array_equal(sparkwide.load(file.parent).predict(ROWS), expected)


def test_what_version_1_stored_counts_for_its_own_job_and_for_more_epochs(tmp_path):
    shutil.copytree(STORED / "version-1", tmp_path / "work")
    job = sparkwide.load_job(tmp_path / "work/job.toml", {"workdir": str(tmp_path / "work")})

    def found(**settings):
        stored = Training.of(job)
        training = Training(changed(job, **settings), stored.encoded, None)
        return training.trained() is not None, training.checkpoints.latest() is not None

    assert found() == (True, True)
    assert found(train__epochs=job.train.epochs + 2) == (False, True)
    assert found(model__dropout=0.1) == (False, False)


class Remote(Location):
    """A folder that is treated as a store elsewhere."""

    is_local = False


def test_copies_of_remote_bundles_are_bounded_mended_and_kept_while_in_use(job, tmp_path):
    def copy_of(number):
        folder = shutil.copytree(Path(job.workdir, "model"), tmp_path / f"remote{number}", dirs_exist_ok=True)
        manifest = json.loads((folder / "manifest.json").read_text())
        (folder / "manifest.json").write_text(json.dumps(manifest | {"model_id": f"model{number}"}))
        return cache.on_this_host(Bundle.open(Remote(str(folder))))

    own = shutil.copytree(Path(job.workdir, "model"), tmp_path / "cache" / report_of(job)["model_id"])
    in_use = copy_of(0)
    for number in range(1, cache.KEPT_COPIES + 3):
        copy_of(number)
    kept = sorted(folder.name for folder in (tmp_path / "cache").glob("model*"))
    assert kept == [f"model{number}" for number in (0, *range(3, cache.KEPT_COPIES + 3))]
    assert own.exists()
    flip_a_bit(in_use.root.as_path() / "saved_model/assets/wide.weights.npy")
    copy_of(0)
    in_use.verify()


def test_a_bundle_that_needs_tensorflow_is_refused_in_a_forked_child():
    released = STORED / "version-1"
    model, fork = sparkwide.load(released / "model"), multiprocessing.get_context("fork")
    model.predict(rows := json.loads((released / "expected.json").read_text())["rows"])

    def predict():
        with pytest.raises(SparkwideError, match="forked after TensorFlow had started"):
            model.predict(rows)

    (child := fork.Process(target=predict, daemon=True)).start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0
