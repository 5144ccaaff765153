"""YARN in cluster mode and with dynamic allocation, as on EMR, with everything on HDFS."""

import site
import subprocess
import sys
from pathlib import Path

import pyspark
import pytest

import sparkwide
from sparkwide.storage.location import Location, _connect
from tests import generated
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
from tests.test_docs import blocks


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


def on_yarn(folder, job, **more):
    """Returns the command that runs the job."""
    settings = {
        "spark.pyspark.python": "./env/bin/python",
        "spark.dynamicAllocation.enabled": "true",
        "spark.dynamicAllocation.maxExecutors": 2,
        "spark.executor.memoryOverhead": "2g",
        # Only to be quick, and to fail once.
        "spark.yarn.jars": f"local:{Path(pyspark.__file__).parent}/jars/*",
        "spark.yarn.maxAppAttempts": 1,
        "spark.yarn.appMasterEnv.JAVA_TOOL_OPTIONS": FOR_A_SHORT_LIFE,
        "spark.executorEnv.JAVA_TOOL_OPTIONS": FOR_A_SHORT_LIFE,
    }
    return (
        *(BIN / "spark-submit", "--master", "yarn", "--deploy-mode", "cluster", *options(settings | more)),
        *("--archives", f"{packed_environment(folder)}#env", "--files", job),
        *(ROOT / "sparkwide/submit/main.py", "run", job.name),
    )


def logs(folder):
    return "\n".join(file.read_text()[-3000:] for file in folder.glob("**/container_*_000001/std*"))


def test_the_job_of_the_readme_runs(hadoop, tmp_path, background):
    (job := tmp_path / "clicks.toml").write_text(blocks(ROOT / "README.md", "toml")[0])
    rows = generated.clicks(3001).select(["id", "click", "site", "device", "item", "price"])
    rows = put(
        rows.rename_columns(["request_id", "click", "site", "app", "user_item", "price"]), "hdfs:///rows.parquet"
    )
    catalog = {
        "spark.hadoop.javax.jdo.option.ConnectionURL": f"jdbc:derby:{tmp_path}/catalog;create=true",
        "spark.sql.warehouse.dir": "hdfs:///warehouse",
    }
    select = f"USING parquet PARTITIONED BY (dt) AS SELECT *, '2026-03-01' AS dt FROM parquet.`{rows}`"
    tables = f"CREATE DATABASE ads; CREATE TABLE ads.clicks {select}; CREATE TABLE ads.candidates {select}"
    succeed(BIN / "spark-sql", *options(catalog), "-e", tables, cwd=tmp_path)
    places = {"workdir": "work/2026-03-01", "train.init_from": "live", "promote.to": "live"}
    settings = [f"--set={key}=hdfs:///{place}" for key, place in places.items()]
    first_day = ("--promote", "--var", "date=2026-03-01", "--set", "train.cold_start=true")
    assert background(*on_yarn(tmp_path, job, **catalog), *first_day, *settings).wait(600) == 0, logs(tmp_path)
    scored = predictions_in("hdfs:///warehouse/ads.db/predictions/dt=2026-03-01")
    assert (len(scored), set(scored["model_id"])) == (3001, {sparkwide.load("hdfs:///live").model_id})
    assert Location.of("hdfs:///work/2026-03-01/train.json").read_json()["workers"] == 2


def test_the_daily_job_outlives_a_killed_container(hadoop, in_local_mode, tmp_path, background):
    job = written(
        tmp_path / "job.toml",
        workdir="hdfs:///models/März 1",
        input={"path": put(ROWS, "hdfs:///logs/clicks.parquet")},
        train={"workers": 2, "checkpoint_steps": 5},
        promote={"to": "hdfs:///models/live"},
        score={"path": "hdfs:///predictions"},
    )
    submitted = background(*on_yarn(tmp_path, job), "--promote")
    wait_for(lambda: has_saved("hdfs:///models/März 1") or submitted.poll() is not None, 600)
    assert submitted.poll() is None, submitted.output.read_text()[-2000:] + logs(tmp_path)
    trainer = trainers_under(hadoop)[0]
    assert "/container_" in trainer.cmdline()[0] or trainer.cmdline()[0].startswith("./env/")
    next(parent for parent in trainer.parents() if parent.name() == "java").kill()
    assert submitted.wait(600) == 0, logs(tmp_path)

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
