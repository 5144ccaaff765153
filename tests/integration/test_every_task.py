"""Each task, under the recipe that `init` writes, through everything that the product does."""

from pathlib import Path
from threading import Event

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import sparkwide
from sparkwide.dataset.stage import encode
from sparkwide.errors import Interrupted
from sparkwide.training.cluster.stage import train
from sparkwide.training.plan import Training
from tests import generated
from tests.running import (
    changed,
    mlflows_predictions,
    on_copy,
    portable_predictions,
    report_of,
    saved_models_predictions,
    stored,
    train_here,
)

pytestmark = pytest.mark.integration

TASKS = {
    "poisson": {
        "label": {"column": "claims", "task": "regression", "loss": "poisson", "exposure": "years"},
        "model": {"towers": 2, "ensemble": True},
    },
    "ranking": {"label": {"column": "grade", "task": "ranking", "group": "query"}},
    "labels": {  # all that can share a model do, since compiling each model's step takes longest
        "labels": [
            {"column": "click", "group": "query"},
            {"column": "buy", "given": "click", "loss_weight": 2},
            {"column": "spend", "task": "regression", "loss": "tweedie", "given": "buy"},
            {"column": "kind", "task": "multiclass"},
            {"column": "claims", "task": "regression"},
            {"column": "value", "task": "regression", "loss": "huber"},
            {"column": "grade", "task": "regression", "loss": "quantile", "quantile": 0.8},
        ],
        "model": {"type": "mmoe", "experts": 2},
    },
}
FEATURES = [
    {"columns": ["site", "item"], "encoding": "onehot"},
    {"columns": ["item"], "encoding": "target"},
    {"cross": ["site", "user"], "encoding": "target"},
    {"columns": ["vector"], "encoding": "vector"},
    {"columns": ["price"], "encoding": "numeric"},
]
FRESH_ROWS = generated.outcomes(400, seed=9)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.usefixtures("with_xla")
def test_a_task_goes_through_workers_a_resume_a_warm_start_the_gate_and_serving(spark, tmp_path, task):
    def day(number):
        rows, live = generated.outcomes(4000, number), str(tmp_path / "live")
        sections = {
            "workdir": str(tmp_path / f"day{number}"),
            "as_of": f"2024-05-0{number}",
            "input": {"path": generated.write(rows, tmp_path / f"{number}.parquet"), "keys": "id"},
            "split": {"test": 0.2},
            "features": FEATURES,
            "optimizer": {"layers": {"learning_rate": 0.01}},
            "train": {
                "epochs": 2,
                "batch_size": 128,
                "average": 0.5,
                "absence_decay": 1,
                "validations": 2,
                "patience": 0,
            }
            | {"init_from": live, "cold_start": True, "learn_held_out": True},
            "evaluate": {"slices": "device"},
            "promote": {"to": live, "tolerance": 0.05, "max_auc_drop": 0.02},
            "score": {},
        }
        model = {"embedding_dim": 4, "hidden": [16], "number_dim": 2} | TASKS[task].get("model", {})
        encode(spark, job := sparkwide.Job.of(**sections | TASKS[task] | {"model": model}))
        return job, rows

    first, _ = day(1)
    (stop := Event()).set()
    with pytest.raises(Interrupted):
        train_here(alone := on_copy(first, tmp_path / "alone"), stop=stop)
    train_here(alone)
    train(spark, changed(first, train__workers=2, train__shard_tables=True))
    assert report_of(alone)["resumed_from_step"] > 0 == report_of(first)["resumed_from_step"]
    assert [epoch["rows"] for epoch in report_of(first)["epochs"]] == [
        len(stored(Training.of(first).encoded, "train"))
    ] * 2
    both = [saved_models_predictions(Path(job.workdir, "model"), FRESH_ROWS) for job in (first, alone)]
    if task == "ranking":  # its loss has no slope along a shift of all scores, so Adam there follows the rounding
        both = [scores - scores.mean() for scores in both]
    np.testing.assert_allclose(*both, rtol=2e-3, atol=2e-4)
    assert sparkwide.promote(first, spark=spark).promoted

    second, rows = day(2)
    train_here(second)
    result, bundle = sparkwide.run(second, spark=spark, promote=True), Path(second.workdir, "model")
    model, report = result.model, Path(second.workdir, "report.html").read_text()
    assert (result.verdict.reasons, report_of(second)["init_from"]) == ([], result.verdict.live)
    assert sum(finding.check == "loss" for finding in result.verdict.findings) == len(model.labels)
    assert report.count("Also predicting") == len(model.labels) - 1
    for figures in result.metrics["test"].get("labels", {"": result.metrics["test"]}).values():
        assert figures["relative_loss"] < 0.9
        assert len(figures["slices"]["device"]) == 3

    scored = pq.read_table(f"{second.workdir}/predictions").to_pandas()
    tested = rows.take(2**63 - 1 - scored["id"].to_numpy())
    transformed = model.transform(spark.read.parquet(generated.write(tested, tmp_path / "tested.parquet"))).toPandas()
    records = tested.drop_columns("user").to_pandas().assign(user=tested["user"].cast("string").to_pylist())
    records = records.to_json(orient="records", date_format="iso", double_precision=15)
    served = pd.DataFrame(mlflows_predictions(bundle, tmp_path / "mlflow", records))
    outputs = []
    for label in model.labels:
        column, predictions = f"prediction_{label}" if task == "labels" else "prediction", model.predict(tested, label)
        expected = list(predictions) if label == "kind" else pytest.approx(predictions, rel=1e-5, abs=1e-6)
        assert scored[column].tolist() == transformed[column].tolist() == expected
        assert served[column if task == "labels" else 0].tolist() == expected
        outputs.append(model.probabilities(tested, label) if label == "kind" else predictions[:, None])
    assert (bundle / "network.onnx").exists()
    for found in (saved_models_predictions(bundle, tested), portable_predictions(bundle, tmp_path / "onnx", tested)):
        np.testing.assert_allclose(found, np.hstack(outputs), rtol=1e-5, atol=1e-5)

    if task == "labels":
        assert ((scored["prediction_buy"] <= scored["prediction_click"]) & (scored["prediction_spend"] >= 0)).all()
        assert result.metrics["test"]["labels"]["kind"]["rows"] == len(tested) - tested["kind"].null_count
    if task == "poisson":
        doubled = [row | {"years": 2 * row["years"]} for row in tested.to_pylist()]
        np.testing.assert_allclose(model.predict(doubled), 2 * model.predict(tested), rtol=1e-5)
    if task == "ranking":
        queries = rows["query"].to_numpy()
        assert np.isin(queries, tested["query"]).sum() == len(tested)
