"""Everything under s3a://, through Spark and pyarrow both."""

import os
import signal

import numpy as np

import sparkwide
from sparkwide.inference.scoring.sinks import PredictionsManifest
from tests import generated
from tests.integration.conftest import succeed, wait_for
from tests.platforms.conftest import COMMAND, JARS, ROWS, agree, predictions_in, put, written

NEXT_DAY = generated.clicks(6002, seed=2).slice(3001).select(ROWS.column_names)


def s3a():
    return {
        "spark.driver.extraClassPath": f"{JARS}/s3/*",
        "spark.hadoop.fs.s3a.endpoint": os.environ["AWS_ENDPOINT_URL"],
        "spark.hadoop.fs.s3a.endpoint.region": os.environ["AWS_REGION"],
        "spark.hadoop.fs.s3a.path.style.access": "true",
        "spark.hadoop.fs.s3a.aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        "spark.hadoop.fs.s3a.access.key": os.environ["AWS_ACCESS_KEY_ID"],
        "spark.hadoop.fs.s3a.secret.key": os.environ["AWS_SECRET_ACCESS_KEY"],
    }


def second_day(root, file, parent, **sections):
    return written(
        file,
        workdir=f"{root}/day-2",
        as_of="2026-03-02",
        input={"path": put(NEXT_DAY, f"{root}/logs/2.parquet")},
        train={"init_from": str(parent), "learn_held_out": True, "epochs": 1},
        **sections,
    )


def test_two_days_with_a_warm_start_and_the_gate(bucket, in_local_mode, tmp_path, background):
    live, scores = bucket / "live", bucket / "scores"
    shared = {"promote": {"to": str(live)}, "score": {"path": str(scores)}, "spark": s3a()}
    first = {
        "as_of": "2026-03-01",
        "workdir": str(bucket / "day-1"),
        "input": {"path": put(ROWS, bucket / "logs/1.parquet")},
    }
    succeed(*COMMAND, "run", written(tmp_path / "1.toml", **first, **shared), "--promote")
    agree(predictions_in(scores), in_local_mode.predictions)

    job = second_day(bucket, tmp_path / "2.toml", live, **shared)
    succeed(*COMMAND, "run", job, "--promote")
    verdict = (bucket / "day-2/verdict.json").read_json()
    assert verdict["promoted"]
    assert verdict["live"] == (bucket / "day-1/train.json").read_json()["model_id"]
    succeed(*COMMAND, "run", second_day(tmp_path, tmp_path / "local.toml", in_local_mode.workdir / "model", score={}))
    agree(expected := predictions_in(scores), predictions_in(tmp_path / "day-2/predictions"))
    here, there = (sparkwide.load(str(model)).predict(NEXT_DAY) for model in (tmp_path / "day-2/model", live))
    np.testing.assert_allclose(there, here, atol=1e-4)

    # The old manifest goes first, so its absence is the moment of publishing.
    scoring = background(*COMMAND, "score", job, "--force")
    wait_for(lambda: not (scores / PredictionsManifest.FILE).exists() or scoring.poll() is not None)
    os.killpg(scoring.pid, signal.SIGKILL)
    scoring.wait()
    if PredictionsManifest.find(scores):  # the kill came too late
        agree(predictions_in(scores), expected)
    succeed(*COMMAND, "score", job)
    agree(predictions_in(scores), expected)
