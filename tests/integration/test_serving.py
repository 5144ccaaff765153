"""A model in the hands of other programs: Java, a small install, and MLflow."""

import json
import re
import shutil
import socket
import sys

import numpy as np
import pytest
import requests

import sparkwide
from tests import generated
from tests.advice.support import command
from tests.integration.conftest import BIN, ROOT, environment, free_port, listening, succeed, wait_for
from tests.running import changed, train_here

ROWS = [row | {"at": row["at"].strftime("%Y-%m-%dT%H:%M:%SZ")} for row in generated.clicks(100, seed=5).to_pylist()]
ROWS[0]["site"] = "Köln 🙂"
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "ORT_DISABLE_TELEMETRY": "1"}


def test_a_java_program_gets_our_predictions_from_raw_rows(trained, tmp_path):
    if not (jars := ROOT / ".tools/jars").is_dir():
        pytest.skip("its jars are absent; `make test-integration` fetches them if Maven is installed")

    def field(value):
        return "\\N" if value is None else "|".join(map(str, value)) if isinstance(value, list) else str(value)

    columns = ("site", "device", "item", "user", "price", "at", "seen", "tags")
    (tmp_path / "rows.tsv").write_text("".join("\t".join(field(row[x]) for x in columns) + "\n" for row in ROWS))
    command("export", f"{trained.job.workdir}/model", "--to", "onnx", "--output", tmp_path / "out")
    program = ["java", "-cp", f"{jars}/*", ROOT / "tests/integration/java/Client.java"]
    found = succeed(*program, tmp_path / "out/model.onnx", tmp_path / "rows.tsv", env=environment(**QUIET))
    np.testing.assert_allclose(np.array(found.split(), float), trained.result.model.predict(ROWS), atol=1e-5)


def test_the_small_install_of_the_manual_predicts_and_explains(trained, tmp_path):
    (packages,) = re.findall(r"^pip install (numpy .*)", (ROOT / "docs/serving.md").read_text(), re.MULTILINE)
    succeed(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    install = [BIN / "uv", "pip", "install", "--quiet", "--python", python := tmp_path / "venv/bin/python"]
    succeed(*install, "-c", ROOT / "constraints.txt", *packages.split())
    succeed(*install, "--no-deps", ROOT)
    program = """
import json, sys, sparkwide
model, rows = sparkwide.load(sys.argv[1]), json.load(sys.stdin)
print(json.dumps([model.predict(rows).tolist(), len(model.explain(rows))]))
"""
    found = succeed(python, "-I", "-c", program, f"{trained.job.workdir}/model", input=json.dumps(ROWS), cwd=tmp_path)
    assert json.loads(found) == [pytest.approx(trained.result.model.predict(ROWS), abs=1e-6), len(ROWS)]


def test_mlflow_gets_the_run_serves_its_model_and_follows_the_live_pointer(
    spark, trained, tmp_path, background, monkeypatch, caplog
):
    if not (server := ROOT / ".venv-mlflow/bin/mlflow").exists():
        pytest.skip("MLflow's server is not installed; `make test-integration` installs it")
    for name, value in (QUIET | {"MLFLOW_TRACKING_URI": (uri := f"http://127.0.0.1:{(port := free_port())}")}).items():
        monkeypatch.setenv(name, value)
    import mlflow

    def day(name):
        shutil.copytree(trained.job.workdir, tmp_path / name)
        sections = {"promote": {"to": live}, "mlflow": {"experiment": "it's clicks"}, "score": {}}
        return changed(trained.job, workdir=str(tmp_path / name), **sections)

    live = str(tmp_path / "live")
    result = sparkwide.run(first := day("first"), spark=spark)
    assert "The run is not logged, since MLflow failed" in caplog.text
    with pytest.raises(sparkwide.SparkwideError, match="@live has not followed"):
        sparkwide.run(first, spark=spark, promote=True)
    assert sparkwide.load(live).model_id == result.model.model_id

    store = ["--backend-store-uri", f"sqlite:///{tmp_path}/runs.db", "--artifacts-destination", tmp_path / "artifacts"]
    own = environment(PATH=f"{server.parent}:/usr/bin:/bin", MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
    background(server, "server", "--host", "127.0.0.1", "--port", port, "--workers", 1, *store, env=own, cwd=tmp_path)
    wait_for(lambda: listening(port))
    assert sparkwide.promote(first, spark).promoted
    sparkwide.run(first, spark=spark)
    client = mlflow.MlflowClient(uri)
    (run,) = client.search_runs([client.get_experiment_by_name("it's clicks").experiment_id])
    assert (run.data.params["model.hidden"], run.data.metrics["test.auc"]) == ("[16, 8]", result.metrics["test"]["auc"])
    assert len(client.get_metric_history(run.info.run_id, "curve.valid_loss")) == 3
    assert "report.html" in [file.path for file in client.list_artifacts(run.info.run_id)]

    def aliased():
        return client.get_model_version_by_alias("it's clicks", "live").tags["sparkwide_model_id"]

    assert aliased() == result.model.model_id
    second_id = train_here(second := changed(day("second"), model={"type": "wide"})).model_id
    sparkwide.promote(second, spark=spark, force=True)
    assert aliased() == second_id
    with monkeypatch.context() as elsewhere, socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        elsewhere.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{down.getsockname()[1]}")
        with pytest.raises(sparkwide.SparkwideError, match="Run the rollback again"):
            sparkwide.rollback(live)
    client.delete_model_version("it's clicks", "1")  # as if that model had gone live without MLflow
    assert sparkwide.rollback(live) == aliased() == result.model.model_id
    with pytest.raises(sparkwide.JobError, match="no earlier model"):
        sparkwide.rollback(live)

    model, wanted = "models:/it's clicks@live", pytest.approx(result.model.predict(ROWS), abs=1e-6)
    program = (
        "import json, sys, mlflow; print(mlflow.pyfunc.load_model(sys.argv[1]).predict(json.load(sys.stdin)).tolist())"
    )
    assert json.loads(succeed(sys.executable, "-c", program, model, input=json.dumps(ROWS), cwd=tmp_path)) == wanted
    port = free_port()
    background(
        BIN / "mlflow",
        "models",
        "serve",
        "-m",
        model,
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--env-manager",
        "local",
        cwd=tmp_path,
    )
    wait_for(lambda: listening(port))
    texts = [row | {"user": row["user"] and str(row["user"])} for row in ROWS]  # pandas would round long ids with gaps
    assert (
        requests.post(f"http://127.0.0.1:{port}/invocations", json={"dataframe_records": texts}, timeout=120).json()[
            "predictions"
        ]
        == wanted
    )
