"""The package as a stranger gets it: built, installed outside the checkout, and on the older Spark."""

import json
import shutil
import site
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

import sparkwide
from sparkwide.dataset.stage import encode
from tests import generated
from tests.advice.support import command
from tests.integration.conftest import BIN, ROOT, environment, job_file, succeed
from tests.integration.test_serving import ROWS
from tests.running import train_here


def published(folder):
    """Returns the git URL of a repository with what a build needs from this checkout, committed or not."""
    built = shutil.ignore_patterns("__pycache__", "compiled.*")
    for name in ("lean", "sparkwide", "tools"):
        shutil.copytree(ROOT / name, folder / "repository" / name, ignore=built)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder / "repository")
    for words in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit -m Test"):
        succeed("git", *words.split(), cwd=folder / "repository")
    return f"git+file://{folder}/repository"


def test_the_lean_install_is_small_and_predicts_explains_and_recommends(spark, trained, tmp_path):
    succeed(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    install = (BIN / "uv", "pip", "install", "--quiet", "--python", python := tmp_path / "venv/bin/python")
    succeed(*install, "-c", ROOT / "constraints.txt", f"{published(tmp_path)}#subdirectory=lean")
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    assert not {"pandas", "pyspark", "tensorflow"} & {folder.name for folder in packages.iterdir()}
    assert sum(file.stat().st_size for file in packages.rglob("*")) < 389e6

    users, times = np.divmod(np.arange(2000), 10)
    events = generated.write(
        pa.table({"user": users, "item": (users + times) % 40, "at": times}), tmp_path / "e.parquet"
    )
    roles = ("--user=user", "--item=item", "--time=at")
    command("init", events, "--task=retrieval", *roles, "-o", tmp_path / "best.toml")
    job = sparkwide.load_job(tmp_path / "best.toml", {"workdir": str(tmp_path / "best"), "train.refit": False})
    encode(spark, job)
    best = train_here(job).recommend({"user": 3}, k=5)["item"].to_pylist()

    program = """
import json, sys, sparkwide
model, rows = sparkwide.load(sys.argv[1]), json.load(sys.stdin)
best = sparkwide.load("best/model").recommend({"user": 3}, k=5)["item"].to_pylist()
print(json.dumps([model.predict(rows).tolist(), len(model.explain(rows)), best]))
"""
    found = succeed(python, "-I", "-c", program, f"{trained.job.workdir}/model", input=json.dumps(ROWS), cwd=tmp_path)
    assert json.loads(found) == [pytest.approx(trained.result.model.predict(ROWS), abs=1e-6), len(ROWS), best]
    refused = subprocess.run([tmp_path / "venv/bin/sparkwide", "run", "best.toml"], capture_output=True, text=True)
    assert (refused.returncode, refused.stderr.count("\n"), "extra `train`" in refused.stderr) == (2, 1, True)


def test_the_wheel_from_a_git_url_runs_a_job_with_two_workers_outside_the_checkout(tmp_path):
    """The dependencies are borrowed from this environment, to spare their download."""
    succeed(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, published(tmp_path))
    succeed(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    succeed(sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-deps", *tmp_path.glob("*.whl"))
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    inside = {"cwd": tmp_path, "env": environment(PYSPARK_PYTHON=str(python))}
    assert succeed(python, "-c", "import sparkwide; print(sparkwide.__file__)", **inside).startswith(str(packages))

    succeed(
        tmp_path / "venv/bin/sparkwide",
        "run",
        job_file(tmp_path, score={"path": "out"}),
        "--set",
        "train.workers=2",
        **inside,
    )
    assert json.loads((tmp_path / "work/train.json").read_text())["workers"] == 2
    assert all(
        file.exists()
        for file in (
            tmp_path / "work/report.html",
            packages / "sparkwide/py.typed",
            packages / "sparkwide/demo/flights.toml",
        )
    )


def test_end_to_end_on_spark_3_5():
    if not (older := ROOT / ".venv-spark35").is_dir():
        pytest.skip("Spark 3.5 is not installed; `make test-integration` installs it")
    on_older = environment(PYTHONPATH=str(older), SPARK_HOME=str(older / "pyspark"))
    assert succeed(sys.executable, "-c", "import pyspark; print(pyspark.__version__)", env=on_older).startswith("3.5")
    chosen = "(encode_alike and York) or every_type or scored_from_the_encoded or unlabelled"
    chosen += " or partition_is_replaced or reported_auc or own_location"
    files = [
        "tests/encodings",
        "tests/evaluation/test_metrics.py",
        "tests/inference/test_scoring.py",
        "tests/inference/test_tables.py",
    ]
    assert " passed" in succeed(
        sys.executable, "-m", "pytest", "-q", "-x", "-k", chosen, *files, env=on_older, cwd=ROOT
    )
