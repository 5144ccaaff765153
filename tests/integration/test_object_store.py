"""Our side of an object store, against a real S3 server. Spark's side is among the platforms."""

import gc
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import sparkwide
from sparkwide import JobError
from sparkwide.inference.scoring.sinks import Folder
from sparkwide.storage import ownership
from sparkwide.storage.claims import claim
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Manifest
from sparkwide.storage.ownership import INVENTORY
from sparkwide.storage.publishing import publishing
from sparkwide.training.cluster.stage import train
from sparkwide.training.plan import Training
from tests import generated
from tests.running import changed, train_here


def test_a_failed_write_leaves_what_was_there(bucket):
    def fail_midway(file):
        with file.create() as sink:
            sink.write(b"half")
            raise OSError("the source is gone")

    live = bucket / "live.json"
    for content in (b"first", b"second"):
        live.write_bytes(content)
    for file in (live, bucket / "new"):
        with pytest.raises(OSError, match="the source is gone"):
            fail_midway(file)
    with pytest.raises(TypeError):
        live.write_bytes("not bytes")
    assert {file.location.name: file.location.read_bytes() for file in bucket.files()} == {"live.json": b"second"}


def test_a_failing_twin_leaves_the_file_that_the_other_finished(bucket):
    def fail_after_the_other():
        with (bucket / "part").create() as sink:
            sink.write(b"half")
            (bucket / "part").write_bytes(b"whole")
            raise OSError("the task was killed")

    with pytest.raises(OSError, match="was killed"):
        fail_after_the_other()
    assert {file.location.name: file.location.read_bytes() for file in bucket.files()} == {"part": b"whole"}


def test_a_failed_move_of_a_large_file_leaves_its_target(bucket, monkeypatch):
    (bucket / "part").write_bytes(b"whole")
    with monkeypatch.context() as patch:
        patch.setattr("sparkwide.storage.location._LARGEST_S3_COPY", 0)
        patch.setattr("sparkwide.storage.location._BLOCK", "no size")  # so that reading fails once the upload has begun
        with pytest.raises(TypeError):
            (bucket / "part").write_bytes(b"the twin's")
    gc.collect()
    assert {file.location.name: file.location.read_bytes() for file in bucket.files()} == {"part": b"whole"}


def test_a_file_too_large_for_one_copy_is_uploaded_again(bucket, monkeypatch):
    monkeypatch.setattr("sparkwide.storage.location._LARGEST_S3_COPY", 1 << 20)
    contents = {"large": np.random.default_rng(0).bytes(20 << 20), "small": b"small"}
    with publishing(bucket / "output") as draft:
        for name, content in contents.items():
            with draft.filesystem.open_output_stream((draft / name).path, metadata={"Content-Type": "a/b"}) as sink:
                sink.write(content)
    assert [file.location for file in bucket.files()] == [bucket / "output" / name for name in (INVENTORY, *contents)]
    for name, content in contents.items():
        with (bucket / "output" / name).open() as file:
            assert file.read() == content
            assert (file.metadata()["Content-Type"] == b"a/b") == (name == "small")  # only CopyObject keeps it


def test_the_manifest_is_published_last(bucket, monkeypatch):
    for content in (b"first", b"second"):
        with publishing(bucket / "output") as draft:
            (draft / content.decode()).write_bytes(content)
            Manifest().write(draft)
    assert [file.location.name for file in bucket.files()] == [INVENTORY, "manifest.json", "second"]

    def fail_midway():
        move = Location.move_to
        with monkeypatch.context() as patch, publishing(bucket / "output") as draft:
            patch.setattr(Location, "move_to", lambda self, to: 1 / 0 if self.name == "z" else move(self, to))
            for name in "az":
                (draft / name).write_bytes(b"")
            Manifest().write(draft)

    with pytest.raises(ZeroDivisionError):
        fail_midway()
    assert Manifest.find(bucket / "output") is None
    with publishing(bucket / "output") as draft:  # what the failure left is known as ours
        Manifest().write(draft)
    assert [file.location.name for file in bucket.files()] == [INVENTORY, "manifest.json"]


def test_others_files_stay_and_a_workdir_has_one_writer(bucket):
    def take():
        with claim(job, "train"):
            pass

    job = sparkwide.Job.of(workdir=str(bucket), label={"column": "y"}, features=[{"columns": "x"}])
    with claim(job, "train"), ThreadPoolExecutor(1) as thread, pytest.raises(JobError, match=f"process {os.getpid()}"):
        thread.submit(take).result()
    Location.of(Path(__file__).parents[1] / "stored/version-1/model").copy_to(bucket / "model")
    take()
    (theirs := bucket / "predictions/part-00000.parquet").write_bytes(b"theirs")
    with pytest.raises(JobError, match=r"holds 'part-00000\.parquet'"):
        Folder(theirs.parent, {}).check()
    ownership.remove(bucket / "model")
    ownership.remove(theirs.parent)
    assert [file.location for file in bucket.files()] == [theirs]


def test_training_and_serving(trained, bucket):
    Location.of(Path(trained.job.workdir, "encoded")).copy_to(bucket / "work/encoded")
    train(None, changed(trained.job, workdir=str(bucket / "work"), train__tensorboard=True))
    rows = generated.clicks(200, seed=1)
    np.testing.assert_allclose(
        sparkwide.load(str(bucket / "work/model")).predict(rows), trained.result.model.predict(rows), atol=1e-5
    )
    assert (bucket / "work/tensorboard").files()


def test_a_checkpoint_of_changed_rows_resumes_to_the_same_model(trained, bucket, monkeypatch):
    monkeypatch.setattr("sparkwide.training.saving.LARGE_BYTES", 0)
    monkeypatch.setattr("sparkwide.training.saving._MOST_CHANGED_SHARE", 0.99)
    Location.of(Path(trained.job.workdir, "encoded")).copy_to(bucket / "work/encoded")
    job, rows = changed(trained.job, workdir=str(bucket / "work")), generated.clicks(200, seed=1)
    train_here(changed(job, train__epochs=2), replicas=2)
    latest = Training.of(job).checkpoints.latest()
    assert latest.base is not None
    np.testing.assert_allclose(train_here(job).predict(rows), trained.result.model.predict(rows), atol=1e-5)
    assert json.loads((bucket / "work/train.json").read_bytes())["resumed_from_step"] == latest.state.step
