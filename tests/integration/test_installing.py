"""The package as a stranger gets it: built, installed outside the checkout, and on the older Spark."""

import json
import site
import sys

import pytest

from tests.integration.conftest import ROOT, environment, job_file, succeed


def test_the_wheel_runs_a_job_with_two_workers_outside_the_checkout(tmp_path):
    """The dependencies are borrowed from this environment, to spare their download."""
    succeed(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, ROOT)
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
