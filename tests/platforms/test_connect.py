"""A session whose Spark runs in another process, behind Spark Connect."""

import json
import os

import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.sql import SparkSession

import sparkwide
from sparkwide.ml import SparkwideEstimator
from tests.integration.conftest import BIN, free_port, listening, wait_for
from tests.platforms.conftest import JOB, ROWS, agree, job_with, options


@pytest.fixture
def remote(tmp_path, background):
    port = free_port()
    settings = {"spark.connect.grpc.binding.address": "127.0.0.1", "spark.connect.grpc.binding.port": port}
    server = "org.apache.spark.sql.connect.service.SparkConnectServer"
    background(BIN / "spark-submit", "--master", "local[2]", *options(settings), "--class", server, cwd=tmp_path)
    wait_for(lambda: listening(port))
    spark = SparkSession.builder.remote(f"sc://127.0.0.1:{port}").getOrCreate()
    yield spark
    spark.stop()
    del os.environ["SPARK_CONNECT_MODE_ENABLED"]  # PySpark leaves it set, and could then start no other kind of session


def test_run_transform_and_the_estimator(remote, in_local_mode, tmp_path, caplog):
    settings = job_with(
        workdir=str(tmp_path / "work"),
        input={"path": in_local_mode.path, "where": "item >= 0"},
        train={"workers": 2},
        evaluate={"slices": ["site"]},
        promote={"to": str(tmp_path / "live")},
        score={"table": "scores.clicks", "partition": {"dt": "1"}},
    )
    result = sparkwide.run(sparkwide.Job.of(**settings), spark=remote, promote=True)
    assert result.verdict.promoted
    assert json.loads((tmp_path / "work/train.json").read_text())["workers"] == 2
    agree(remote.table("scores.clicks").toPandas(), in_local_mode.predictions)
    assert "not counted under Spark Connect" in caplog.text

    rows = remote.read.parquet(in_local_mode.path)
    expected = ROWS.to_pandas().assign(prediction=result.model.predict(ROWS))
    agree(result.model.transform(rows).toPandas(), expected)

    estimator = SparkwideEstimator(sparkwide.Job.of(**JOB, workdir=str(tmp_path / "fitted")))
    Pipeline(stages=[estimator]).fit(rows).save(str(tmp_path / "pipeline"))
    scored = PipelineModel.load(str(tmp_path / "pipeline")).transform(rows).toPandas()
    np.testing.assert_allclose(
        scored.sort_values("id")["prediction"], expected.sort_values("id")["prediction"], atol=1e-4
    )
