"""Installs as the manual says into copies of managed runtimes, made from their published versions, and runs a job."""

import json
import re
import shutil
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from tests import generated
from tests.integration.conftest import BIN, ROOT, environment, succeed

pytestmark = pytest.mark.runtimes
HERE = Path(__file__).parent
UV_INSTALL = (BIN / "uv", "pip", "install", "--quiet")


def copy_of(runtime, folder, is_complete):
    """Returns its Python. As on the platform, Spark is on the path, but pip does not know of it."""
    base = ROOT / f".tools/python{runtime['python']}/bin/python"
    if sys.version.startswith(runtime["python"]):
        base = sys.executable
    elif not base.exists():
        pytest.skip(f"Python {runtime['python']} is absent; `make test-runtimes` fetches it with a conda client")
    succeed(base, "-m", "venv", folder / "env")
    python, pins = folder / "env/bin/python", [f"{name}=={x}" for name, x in runtime["packages"].items()]
    succeed(*UV_INSTALL, "--python", python, *["--no-deps"] * is_complete, *pins)
    succeed(*UV_INSTALL, "--python", sys.executable, "--target", folder / "spark", f"pyspark=={runtime['spark']}")
    for record in (folder / "spark").glob("*.dist-info"):
        shutil.rmtree(record)
    return python


def installed(python):
    return set(succeed(python, "-m", "pip", "freeze", "--all").splitlines())


@pytest.mark.parametrize("name", sorted(file.stem for file in HERE.glob("*.toml")))
def test_installing_replaces_nothing_and_a_job_runs_through_predict_and_export(name, tmp_path):
    runtime, is_databricks = tomllib.loads((HERE / f"{name}.toml").read_text()), name.startswith("databricks")
    before = installed(python := copy_of(runtime, tmp_path, is_complete=is_databricks))
    page = (ROOT / f"docs/platforms/{name.partition('-')[0]}.md").read_text()
    (extras,), (petastorm,) = (
        re.findall(x, page) for x in (r"\.whl(\[[a-z,]+\])", r"install (--no-deps petastorm\S+)")
    )
    succeed(python, "-m", "pip", "install", "--quiet", f"{ROOT}/lean{extras}")
    succeed(python, "-m", "pip", "install", "--quiet", *petastorm.split())
    assert before - (after := installed(python)) == set()
    assert not [line for line in after if line.startswith("pyspark")]

    generated.write(
        generated.clicks(3001).select(["id", "click", "site", "item", "price"]), tmp_path / "clicks.parquet"
    )
    spark = tmp_path / "spark"
    variables = environment(PYSPARK_PYTHON=str(python), PYTHONPATH=str(spark), SPARK_HOME=str(spark / "pyspark"))
    variables |= {"DATABRICKS_RUNTIME_VERSION": name.partition("-")[2]} if is_databricks else {}
    folder = tmp_path / "Volumes/main/ml/models"
    command = (python, HERE / "notebook.py", f"/{folder.relative_to(tmp_path)}" if is_databricks else folder)
    shown = succeed(HERE / "with_volumes.sh", tmp_path, *command, cwd=tmp_path, env=variables)
    found = json.loads(shown.splitlines()[-1])
    assert (found["spark"], "Databricks" in found["platform"]) == (runtime["spark"], is_databricks)
    assert found["auc"] > 0.7
    np.testing.assert_allclose(found["predicted"], found["scored"], atol=1e-6)

    description = json.loads((folder / "exported/inputs.json").read_text())
    example, session = description["examples"][0], onnxruntime.InferenceSession(folder / "exported/model.onnx")
    inputs = {x["name"]: np.array(example["inputs"][x["name"]], x["type"]) for x in description["inputs"]}
    np.testing.assert_allclose(session.run(["prediction"], inputs)[0].ravel(), example["prediction"], atol=1e-5)
