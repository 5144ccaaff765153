"""YARN in cluster mode, with everything on HDFS."""

import site
import subprocess
import sys
from pathlib import Path

import pyspark
import pytest

import sparkwide
from sparkwide.storage.location import Location, _connect
from tests.integration.conftest import BIN, FOR_A_SHORT_LIFE, ROOT, environment, succeed, wait_for
from tests.platforms.conftest import (
    COMMAND,
    JARS,
    ROWS,
    agree,
    has_saved,
    options,
    predictions_in,
    put,
    trainers_under,
    written,
)


@pytest.fixture
def hadoop(tmp_path, background, monkeypatch):
    opened = "--add-opens=java.base/java.lang=ALL-UNNAMED"
    launcher = Path(__file__).with_name("MiniHadoop.java")
    cluster = background("java", opened, "-cp", f"{JARS}/hadoop/*", launcher, tmp_path, cwd=tmp_path)
    wait_for(lambda: (tmp_path / "conf").exists() or cluster.poll() is not None)
    assert cluster.poll() is None, cluster.output.read_text()[-3000:]
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path / "conf"))
    yield cluster
    _connect.cache_clear()


def packed_environment(folder):
    """sparkwide is installed in it. The libraries are borrowed, since shipping TensorFlow would take minutes."""
    succeed(sys.executable, "-m", "venv", "--without-pip", folder / "env")
    succeed(BIN / "uv", "pip", "install", "--quiet", "--python", folder / "env", "--no-deps", *JARS.glob("wheel/*.whl"))
    (packages,) = folder.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(f"import sys; sys.path.append({site.getsitepackages()[0]!r})")
    succeed(BIN / "venv-pack", "-p", folder / "env", "-o", folder / "env.tar.gz")
    return folder / "env.tar.gz"


def test_the_daily_job_outlives_a_killed_container(hadoop, in_local_mode, tmp_path, background):
    job = written(
        tmp_path / "job.toml",
        workdir="hdfs:///models/März 1",
        input={"path": put(ROWS, "hdfs:///logs/clicks.parquet")},
        train={"workers": 2, "checkpoint_steps": 5},
        promote={"to": "hdfs:///models/live"},
        score={"path": "hdfs:///predictions"},
    )
    settings = {
        "spark.pyspark.python": "./env/bin/python",
        "spark.executor.instances": 2,
        "spark.executor.memoryOverhead": "2g",
        # Only to be quick, and to fail once.
        "spark.yarn.jars": f"local:{Path(pyspark.__file__).parent}/jars/*",
        "spark.yarn.maxAppAttempts": 1,
        "spark.yarn.appMasterEnv.JAVA_TOOL_OPTIONS": FOR_A_SHORT_LIFE,
        "spark.executorEnv.JAVA_TOOL_OPTIONS": FOR_A_SHORT_LIFE,
    }
    submitted = background(
        *(BIN / "spark-submit", "--master", "yarn", "--deploy-mode", "cluster", *options(settings)),
        *("--archives", f"{packed_environment(tmp_path)}#env", "--files", job),
        *(ROOT / "sparkwide/submit/main.py", "run", "job.toml", "--promote"),
    )

    def logs():
        return "\n".join(file.read_text()[-3000:] for file in tmp_path.glob("**/container_*_000001/std*"))

    wait_for(lambda: has_saved("hdfs:///models/März 1") or submitted.poll() is not None, 600)
    assert submitted.poll() is None, submitted.output.read_text()[-2000:] + logs()
    trainer = trainers_under(hadoop)[0]
    assert "/container_" in trainer.cmdline()[0] or trainer.cmdline()[0].startswith("./env/")
    next(parent for parent in trainer.parents() if parent.name() == "java").kill()
    assert submitted.wait(600) == 0, logs()

    workdir = Location.of("hdfs:///models/März 1")
    report = (workdir / "train.json").read_json()
    assert (report["workers"], 0 < report["resumed_from_step"] < report["steps"]) == (2, True)
    assert sparkwide.load("hdfs:///models/live").model_id == report["model_id"]
    assert (workdir / "logs/worker-1.log").exists()
    agree(predictions_in("hdfs:///predictions"), in_local_mode.predictions)

    stranger = environment(HADOOP_USER_NAME="stranger")
    refused = subprocess.run([*COMMAND, "run", job], env=stranger, capture_output=True, text=True, timeout=300)
    assert refused.returncode != 0
    assert "Permission denied: user=stranger" in refused.stderr
    assert "Traceback" not in refused.stderr
    assert has_saved(workdir)
