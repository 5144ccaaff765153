"""A model in the hands of other programs: Java and MLflow."""

import json
import shutil
import socket
import sys

import numpy as np
import pandas as pd
import pytest
import requests

import sparkwide
from sparkwide.dataset.stage import encode
from sparkwide.models.bundle import Bundle
from sparkwide.storage.location import Location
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


def test_mlflow_gets_the_run_loads_its_model_and_follows_the_live_pointer(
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

    loaded = mlflow.pyfunc.load_model("models:/it's clicks@live")
    texts = [row | {key: None if row[key] is None else str(row[key]) for key in ("user", "item")} for row in ROWS]
    np.testing.assert_allclose(loaded.predict(texts), result.model.predict(ROWS), atol=1e-6)


def test_mlflow_rebuilds_a_lean_environment_and_every_kind_of_request_keeps_its_ids(spark, tmp_path, background):
    import mlflow

    from sparkwide.tracking.packaging import save_model

    codes, users = np.array(["007", "7", "0070", "70"]), 2**62 + np.arange(4)
    code, user = np.random.default_rng(0).integers(0, 4, (2, 2000))
    rows = pd.DataFrame({"code": codes[code], "user": users[user], "price": 1.0 + code, "y": (code + user) % 4 < user})
    rows.to_parquet(tmp_path / "rows.parquet")
    job = sparkwide.Job.of(
        workdir=str(tmp_path / "work"),
        input={"path": str(tmp_path / "rows.parquet")},
        derive={"half": "price / 2"},
        label={"column": "y"},
        features=[{"columns": ["code", "user"], "buckets": 1000}, {"columns": ["half"], "encoding": "numeric"}],
        model={"type": "wide"},
    )
    encode(spark, job)
    model = train_here(job)
    (tmp_path / "saved").mkdir()
    saved = save_model(Bundle.open(Location.of(job.workdir) / "model"), tmp_path / "saved")
    signature = mlflow.models.Model.load(saved).signature
    assert {x.name: x.type.name for x in signature.inputs} == {
        "code": "string",
        "user": "string",
        "half": "double",
        "price": "double",
    }
    assert signature.outputs  # Unity Catalog demands both.
    example = (saved / "serving_input_example.json").read_text()
    assert not any(f'"{value}"' in example for value in (*codes, *users))

    serve = (BIN / "mlflow", "models", "serve", "-m", saved, "--host", "127.0.0.1", "--port", port := free_port())
    own = environment(**QUIET, MLFLOW_ENV_ROOT=str(tmp_path / "envs"))
    own.pop("PYTHONPATH", None)
    # uv must find this very version of Python outside a virtual environment, and must not download one.
    own |= {"PATH": f"{own['PATH']}:{sys.base_prefix}/bin", "UV_PYTHON_DOWNLOADS": "never"}
    server = background(*serve, "--env-manager", "uv", env=own, cwd=tmp_path)
    wait_for(lambda: listening(port) or server.poll() is not None)
    assert server.poll() is None, server.output.read_text()[-3000:]
    packages = {folder.name for folder in tmp_path.glob("envs/**/site-packages/*")}
    assert packages & {"onnxruntime", "pyspark", "tensorflow", "sparkwide"} == {"onnxruntime"}

    def answer(**request):
        response = requests.post(f"http://127.0.0.1:{port}/invocations", timeout=120, **request)
        assert response.ok, response.text
        return response.json()["predictions"]

    asked = pd.DataFrame({"code": np.repeat(codes, 4), "user": np.tile(users, 4), "price": 2})
    wanted = model.predict(asked)
    assert len(set(wanted)) == len(asked)
    assert len(answer(json=json.loads(example))) == 1
    found = {"csv": answer(data=asked.to_csv(index=False), headers={"Content-Type": "text/csv"})}
    for kind, frame in {"numbers": asked, "text": asked.astype({"user": str})}.items():
        requests_by_key = [
            ("dataframe_split", frame.to_dict("split", index=False)),
            ("dataframe_records", frame.to_dict("records")),
            ("instances", frame.to_dict("records")),
            ("inputs", frame.to_dict("records")),
            ("inputs", frame.to_dict("list")),
        ]
        found |= {(kind, place): answer(json=dict([pair])) for place, pair in enumerate(requests_by_key)}
    assert found == dict.fromkeys(found, pytest.approx(wanted, abs=1e-6))
