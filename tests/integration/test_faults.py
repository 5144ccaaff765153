"""Processes are killed, frozen and told to stop in the middle of their work."""

import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest

import sparkwide
from sparkwide import JobError, TrainingError
from sparkwide.dataset.encoded import SPLITS
from sparkwide.dataset.stage import encode
from sparkwide.training.cluster.stage import train
from sparkwide.training.plan import Training
from tests import generated
from tests.integration.conftest import job_file, listened_on, succeed, wait_for
from tests.running import changed, on_copy, report_of, train_here

ROWS = generated.clicks(500, seed=1)
COMMAND = (sys.executable, "-m", "sparkwide")


@pytest.fixture(scope="module")
def unbroken(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    settings = {"epochs": 50, "batch_size": 256, "patience": 0, "keep": "last", "checkpoint_steps": 3}
    file = job_file(
        folder, model={"embedding_dim": 4, "hidden": [8], "dropout": 0.1, "activation": "tanh"}, train=settings
    )
    job = sparkwide.load_job(file)
    encode(spark, job)
    return file, job, train_here(changed(job, train__checkpoint_steps=1000)).predict(ROWS)


def workers_under(process):
    return [
        child
        for child in process.children(recursive=True)
        if child.status() != "zombie" and "sparkwide.training" in child.cmdline()
    ]


def has_saved(job):
    return any(Path(job.workdir).glob("checkpoints/*/manifest.json"))


def survivors(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != "zombie":
                found.append((process.status(), *process.cmdline()[:3]))
    return found


def ends_like(job, expected):
    assert 0 < report_of(job)["resumed_from_step"] < report_of(job)["steps"]
    assert len({epoch["rows"] for epoch in report_of(job)["epochs"]}) == 1
    np.testing.assert_allclose(sparkwide.load(f"{job.workdir}/model").predict(ROWS), expected, atol=1e-5)


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGKILL, 2), (signal.SIGTERM, 1)], ids=["kill", "terminate"])
def test_after_a_signal_to_the_whole_group_a_rerun_resumes(unbroken, tmp_path, background, number, workers):
    file, job, expected = unbroken
    job = on_copy(job, tmp_path / "work")
    arguments = ("train", file, "--set", f"workdir={job.workdir}", "--set", f"train.workers={workers}")
    driver = background(*COMMAND, *arguments)
    wait_for(lambda: has_saved(job))
    family = driver.children(recursive=True)
    assert {ip for ip, _ in listened_on(driver)} - {"::1"} == ({"127.0.0.1"} if workers > 1 else set())
    os.killpg(driver.pid, number)
    assert driver.wait(60) != 0
    with suppress(AssertionError):
        wait_for(lambda: not survivors(family), 60)
    assert survivors(family) == []
    if number == signal.SIGTERM:
        saved = Training.of(job).checkpoints.latest().state.step
        assert f"Stopped after saving step {saved}." in driver.output.read_text()
    succeed(*COMMAND, *arguments, "--set", "train.checkpoint_steps=1000")
    ends_like(job, expected)


def test_killing_one_worker_of_two_recovers_without_the_user(spark, unbroken, tmp_path, caplog):
    _, job, expected = unbroken
    job = on_copy(job, tmp_path, train__workers=2)
    with ThreadPoolExecutor(1) as thread:
        training = thread.submit(train, spark, job)
        wait_for(lambda: has_saved(job))
        workers_under(psutil.Process())[-1].kill()
        training.result()
    assert "was killed by SIGKILL" in caplog.text
    ends_like(job, expected)


def test_a_hung_worker_ends_the_attempt_and_leaves_no_process(spark, unbroken, tmp_path):
    job = on_copy(unbroken[1], tmp_path, train__workers=2, train__timeout=15, train__restarts=0)
    with ThreadPoolExecutor(1) as thread:
        training = thread.submit(train, spark, job)
        wait_for(lambda: has_saved(job))
        workers = workers_under(psutil.Process())
        workers[0].suspend()
        with pytest.raises(TrainingError, match=r"Worker \d: gave no sign of life for \d+ s"):
            training.result(timeout=120)
    assert (len(workers), survivors(workers)) == (2, [])


def test_ports_that_are_taken_are_named(spark, unbroken, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        job = on_copy(unbroken[1], tmp_path, train__workers=2, train__ports=[taken.getsockname()[1]] * 2)
        with pytest.raises(JobError, match=r"train\.ports: every port"):
            train(spark, job)


def test_the_driver_shows_a_workers_own_error(spark, unbroken, tmp_path):
    job = on_copy(unbroken[1], tmp_path, train__workers=2, model={"type": "custom", "network": "json:loads"})
    with pytest.raises(TrainingError, match=r"Worker \d: TypeError: loads\(\) missing"):
        train(spark, job)


@pytest.mark.parametrize(
    ("stage", "draft"),
    [("encode", "work/_draft-encoded-*/*"), ("train", "work/_draft-model-*"), ("score", "_draft-out-*/*")],
)
def test_a_kill_while_writing_leaves_the_earlier_output(spark, tmp_path, background, stage, draft):
    file = job_file(tmp_path, score={"path": str(tmp_path / "out")})
    job = sparkwide.load_job(file)
    encode(spark, job)
    model = train_here(job)
    sparkwide.run(job, spark=spark)
    scored = pq.read_table(tmp_path / "out")

    driver = background(*COMMAND, stage, file, "--force")
    wait_for(lambda: any(tmp_path.glob(draft)))
    for process in [driver, *driver.children(recursive=True)]:
        process.kill()
    driver.wait()
    assert any(tmp_path.glob(draft))
    Training.of(job).encoded.verify(*SPLITS)
    assert sparkwide.load(tmp_path / "work/model").model_id == model.model_id
    assert pq.read_table(tmp_path / "out") == scored
