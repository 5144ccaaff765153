"""Stages under spark-submit, on executors that are processes of their own."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pyspark
import pytest

import sparkwide
from sparkwide.dataset.stage import encode
from tests import generated
from tests.integration.conftest import (
    BIN,
    ROOT,
    environment,
    ever_listened_on,
    free_port,
    job_file,
    listening,
    succeed,
    wait_for,
)
from tests.running import changed, on_copy, report_of, train_here

ROWS = generated.clicks(500, seed=1)
STAGES = ("encode", "train", "evaluate", "score")
SMALL = ("--conf", "spark.sql.shuffle.partitions=2", "--conf", "spark.ui.enabled=false")


def submit(master, stage, *arguments, options=(), **more):
    return succeed(
        BIN / "spark-submit", "--master", master, *SMALL, *options, ROOT / f"jobs/{stage}.py", *arguments, **more
    )


def agrees_with_one_replica(job, folder):
    alone = train_here(on_copy(job, folder, train__workers=1))
    np.testing.assert_allclose(sparkwide.load(f"{job.workdir}/model").predict(ROWS), alone.predict(ROWS), atol=1e-3)


def test_each_task_gets_its_own_gpu_address_and_finding_no_gpu_is_an_error(spark, tmp_path):
    encode(spark, sparkwide.load_job(file := job_file(tmp_path)))
    script = tmp_path / "gpus.sh"
    script.write_text('#!/bin/sh\necho \'{"name": "gpu", "addresses": ["0", "1"]}\'\n')
    script.chmod(0o755)
    amounts = [f"spark.{owner}.resource.gpu.amount={n}" for owner, n in (("worker", 2), ("executor", 2), ("task", 1))]
    options = [f"--conf={setting}" for setting in (*amounts, f"spark.worker.resource.gpu.discoveryScript={script}")]
    with pytest.raises(AssertionError, match=r"Spark assigned 1 GPU\(s\), but TensorFlow finds 0") as error:
        submit("local-cluster[1,2,2048]", "train", file, "--set", "train.workers=2", options=options)
    assert set(re.findall(r"is assigned GPU (\d)", str(error.value))) == {"0", "1"}


def test_each_stage_in_turn_on_a_standalone_cluster_with_the_job_file_and_the_package_shipped(tmp_path, background):
    port, home = free_port(), Path(pyspark.__file__).parent
    master, daemon = f"spark://127.0.0.1:{port}", (home / "bin/spark-class",)
    background(
        *daemon, "org.apache.spark.deploy.master.Master", "--host", "127.0.0.1", "--port", port, "--webui-port", 0
    )
    wait_for(lambda: listening(port))
    for number in range(2):
        place = ("--host", "127.0.0.1", "--webui-port", 0, "--work-dir", tmp_path / f"daemon-{number}")
        background(*daemon, "org.apache.spark.deploy.worker.Worker", "--cores", 1, "--memory", "2g", *place, master)

    # The network's module reaches the workers only through --py-files, and the driver starts in an empty folder.
    model = {"type": "custom", "network": "gated:Gated", "embedding_dim": 4}
    file = job_file(tmp_path, model=model, score={"path": str(tmp_path / "predictions")})
    package = shutil.make_archive(tmp_path / "sparkwide", "zip", ROOT, "sparkwide")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    shipped = ("--files", file, "--py-files", f"{package},{ROOT}/conf/networks/gated.py")
    for stage in STAGES:
        shown = submit(master, stage, "job.toml", "--set", "train.workers=2", options=shipped, cwd=elsewhere)
        assert ("epoch 3" in shown) == (stage == "train")
    job, metrics = sparkwide.load_job(file), json.loads((tmp_path / "work/metrics.json").read_text())
    assert (report_of(job)["workers"], len(pq.read_table(tmp_path / "predictions"))) == (2, metrics["test"]["rows"])
    assert [len(list(tmp_path.glob(f"daemon-{number}/*/*/sparkwide.zip"))) > 0 for number in range(2)] == [True, True]


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        ((), ("--set", "train.workers=3"), "train.workers is 3"),
        (
            ("--conf", "spark.dynamicAllocation.enabled=true", "--conf", "spark.speculation=true"),
            ("--set", "train.workers=2"),
            "`--conf spark.speculation=false` for spark-submit",
        ),
        ((), ("--set", "workdir=/proc/self/cwd/work"), "the executors cannot see"),
    ],
)
def test_preflight_on_a_cluster(tmp_path, options, settings, message):
    command = [
        BIN / "spark-submit",
        "--master",
        "local-cluster[2,1,1024]",
        *options,
        ROOT / "jobs/run.py",
        job_file(tmp_path),
        *settings,
    ]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment(), cwd=tmp_path)
    assert (finished.returncode, message in finished.stdout + finished.stderr) == (2, True)
    assert not (tmp_path / "work/encoded").exists()


def test_two_workers_of_two_sharded_devices_from_tf_config_without_java(spark, tmp_path, background):
    file = job_file(tmp_path)
    job = changed(sparkwide.load_job(file), train__cpu_devices=2, train__shard_tables=True)
    encode(spark, job)
    cluster = {"worker": [f"127.0.0.1:{free_port()}" for _ in range(2)]}
    settings = ("--set", "train.cpu_devices=2", "--set", "train.shard_tables=true")
    workers = [
        background(
            sys.executable,
            "-m",
            "sparkwide",
            "train",
            file,
            *settings,
            env=environment(
                JAVA_HOME="/nowhere",
                TF_CONFIG=json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}),
            ),
        )
        for index in range(2)
    ]
    assert ever_listened_on(*workers) == {"127.0.0.1"}
    assert [worker.wait(300) for worker in workers] == [0, 0], workers[0].output.read_text()
    assert (report_of(job)["workers"], report_of(job)["replicas"]) == (2, 4)
    agrees_with_one_replica(job, tmp_path / "alone")


def test_local_mode_under_spark_submit_listens_on_loopback_alone(tmp_path, background):
    script = tmp_path / "start.py"
    script.write_text("import time\nfrom sparkwide.spark import session\nsession.start({}, None)\ntime.sleep(1)\n")
    plain = {name: value for name, value in environment().items() if name != "SPARK_LOCAL_IP"}
    driver = background(BIN / "spark-submit", "--master", "local[1]", script, env=plain)
    assert (ever_listened_on(driver) - {"::1"}, driver.wait()) == ({"127.0.0.1"}, 0)


def test_the_doctor(tmp_path):
    shown = submit(
        "local-cluster[2,1,2048]",
        "doctor",
        job_file(tmp_path),
        "--set",
        "train.workers=2",
        "--set",
        "train.interface=lo",
    )
    assert "2 workers agree with one" in shown
    assert not list(tmp_path.glob("work/doctor-*"))
