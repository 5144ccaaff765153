"""A model away from Spark and TensorFlow: ONNX Runtime, the portable model, and explanations."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import logit

import sparkwide
from sparkwide import Job, JobError
from sparkwide.dataset.stage import encode
from sparkwide.inference.scoring.stage import score
from sparkwide.models.runtime import onnx_runner
from tests import generated
from tests.paths import ROOT, STORED
from tests.running import changed, on_copy, portable_predictions, saved_models_predictions, train_here

ROWS = generated.clicks(200, seed=3)
NETWORKS = [
    {"type": "mlp", "combine": "sum", "activation": "gelu", "batch_norm": True, "output": "softmax"},
    {"type": "deepfm", "activation": "silu", "number_dim": 2, "towers": 2, "ensemble": True},
    {"type": "dcn", "cross_rank": 2, "activation": "tanh"},
    {"type": "din", "activation": "dice"},
    {"type": "finalnet"},
    {"type": "mmoe", "task_experts": 1},
    {"type": "custom", "network": "gated:Gated", "arguments": {"units": 3}},
]


def total(explanation):
    return np.sum([column.to_numpy() for column in explanation.columns], axis=0)


@pytest.mark.parametrize("network", NETWORKS, ids=lambda network: network["type"])
@pytest.mark.slow
def test_onnx_runtime_gives_the_saved_models_predictions_and_their_explanation(trained, tmp_path, monkeypatch, network):
    monkeypatch.syspath_prepend(ROOT / "conf/networks")
    settings = {"embedding_dim": 4, "hidden": [8], "init_scale": 0.3} | network
    model = train_here(on_copy(trained.job, tmp_path, model=settings, train={"steps": 2}))
    inputs = [x.name for x in onnx.load(tmp_path / "model/network.onnx").graph.input]
    assert {name.partition("_")[0] for name in inputs} & {"rows", "table"} == {"rows"}
    predictions = model.predict(ROWS)
    np.testing.assert_allclose(predictions, saved_models_predictions(tmp_path / "model", ROWS)[:, 0], atol=1e-5)
    np.testing.assert_allclose(total(model.explain(ROWS)), logit(predictions), atol=1e-3)


@pytest.mark.slow
def test_predict_needs_no_tensorflow_or_spark_and_serves_threads_and_forked_children(trained):
    program = f"""
import json, multiprocessing, sys
from concurrent.futures import ThreadPoolExecutor
import sparkwide
model, rows = sparkwide.load({trained.job.workdir + "/model"!r}), json.load(sys.stdin)
def predict(row):
    return float(model.predict([row])[0])
threads = list(ThreadPoolExecutor(8).map(predict, rows))
children = multiprocessing.get_context("fork").Pool(2).map(predict, rows)
print(json.dumps([threads, children, sorted(sys.modules.keys() & {{"tensorflow", "keras", "pyspark"}})]))
"""
    rows = json.dumps(ROWS.to_pylist(), default=str)
    *found, heavy = json.loads(
        subprocess.check_output([sys.executable, "-c", program], input=rows, text=True, timeout=120)
    )
    np.testing.assert_allclose(found, [trained.result.model.predict(ROWS)] * 2, atol=1e-6)
    assert heavy == []


@pytest.mark.parametrize("largest_file", [10**9, 0])
def test_the_portable_model_gives_our_predictions_and_those_of_its_examples(trained, tmp_path, largest_file):
    rows = [*ROWS.to_pylist(), dict.fromkeys(ROWS.column_names), ROWS.to_pylist()[0] | {"site": "new", "price": np.inf}]
    found = portable_predictions(f"{trained.job.workdir}/model", tmp_path, rows, largest_file=largest_file)
    np.testing.assert_allclose(found[:, 0], trained.result.model.predict(rows), atol=1e-5)
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    assert any(tmp_path.glob("*.data")) == (not largest_file)

    description, run = json.loads((tmp_path / "inputs.json").read_text()), onnx_runner(str(tmp_path / "model.onnx"))
    for example in description["examples"]:
        shaped = {x["name"]: (x["type"], (1, -1)[: len(x["shape"])]) for x in description["inputs"]}
        arrays = {
            name: np.array(example["inputs"][name], kind).reshape(shape) for name, (kind, shape) in shaped.items()
        }
        assert run(arrays)["prediction"][0] == pytest.approx(example["prediction"], abs=1e-5)
    assert len({example["prediction"][0] for example in description["examples"]}) == 3


def test_export_spares_a_users_files(trained, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(JobError, match="notes"):
        portable_predictions(f"{trained.job.workdir}/model", tmp_path, ROWS)


@pytest.mark.parametrize("name", ["din", "dcn", "multiclass"])
def test_a_bundle_of_the_first_release_is_exported_and_explained(name, tmp_path):
    expected, model = (
        json.loads((folder := STORED / "runs-1" / name).joinpath("expected.json").read_text()),
        folder / "model",
    )
    found = portable_predictions(model, tmp_path, expected["rows"])
    np.testing.assert_allclose(found.squeeze(), expected["predictions"], atol=1e-5)
    logits = np.log(found.max(axis=1)) if name == "multiclass" else logit(found[:, 0])
    np.testing.assert_allclose(total(sparkwide.load(model).explain(expected["rows"])), logits, atol=1e-3)


def test_a_wide_models_shares_are_its_weights(trained, tmp_path):
    model = train_here(on_copy(trained.job, tmp_path, model={"type": "wide"}, train={"epochs": 1}))
    manifest, weights = (
        json.loads((tmp_path / "model/manifest.json").read_text()),
        np.load(tmp_path / "model/saved_model/assets/wide.weights.npy")[:, 0],
    )

    def of(feature):
        matrix, start = model.to_csr(ROWS, [feature]), manifest["layout"]["spaces"][0]["offsets"][feature]
        return matrix @ weights[start : start + matrix.shape[1]]

    shares, half = model.explain(ROWS), of("site_x_device") / 2
    wanted = {"site": of("site") + half, "device": of("device") + half, "at": of("at.hour") + of("at.dayofweek")}
    for column, values in (wanted | {name: of(name) for name in ("user", "item", "seen", "tags")}).items():
        np.testing.assert_allclose(shares[column], values, atol=1e-5)
    assert model.explain(ROWS.slice(7, 1)).to_pylist()[0] == pytest.approx(shares.to_pylist()[7], abs=1e-6)


@pytest.mark.slow
def test_a_deep_models_shares_follow_the_true_effects(spark, tmp_path):
    random = np.random.default_rng(0)
    shop, size, x, z = random.integers(0, 12, 12_000), random.integers(0, 4, 12_000), *random.normal(size=(2, 12_000))
    effects = {"shop": 1.5 * np.sin(shop), "size": 0.6 * size, "x": 1.2 * x, "z": np.abs(z) * 1.5}
    label = random.random(12_000) < 1 / (1 + np.exp(2 - sum(effects.values())))
    rows = pa.table({"shop": shop, "size": size, "x": x, "z": z, "click": label})
    features = [{"columns": ["shop", "size"], "encoding": "onehot"}, {"columns": ["x", "z"], "encoding": "numeric"}]
    settings = {
        "input": {"path": generated.write(rows, tmp_path / "rows.parquet")},
        "features": features,
        "optimizer": {"layers": {"learning_rate": 0.01}},
    }
    encode(spark, job := Job.of(**generated.settings(tmp_path, "", **settings)))
    shares = train_here(changed(job, model__type="mlp", train__average=1)).explain(rows.slice(0, 1000))
    assert min(np.corrcoef(shares[column], effect[:1000])[0, 1] for column, effect in effects.items()) > 0.9


def test_embeddings_come_with_their_values(trained):
    model, folder = trained.result.model, Path(trained.job.workdir, "model")
    found, table = model.embeddings("site").to_pylist(), np.load(folder / "saved_model/assets/embeddings0.weights.npy")
    assert {row["value"] for row in found} == set(generated.SITES) - {None}
    for row in found:
        (id_,) = model.to_csr([ROWS.to_pylist()[0] | {"site": row["value"]}], ["site"]).indices
        assert row["vector"] == table[id_].tolist()
    with pytest.raises(JobError, match="Pass those that you want"):
        model.embeddings("user")
    with pytest.raises(JobError, match="no embeddings"):
        model.embeddings("price")


def test_score_keeps_the_best_rows_of_each_user_with_their_reasons(spark, trained, tmp_path):
    settings = {
        "input": {"path": generated.write(ROWS, tmp_path / "rows.parquet")},
        "top": 2,
        "per": "device",
        "reasons": 3,
    }
    score(
        spark, changed(trained.job, workdir=str(tmp_path), score=settings | {"model": f"{trained.job.workdir}/model"})
    )
    found = pq.read_table(tmp_path / "predictions").to_pandas().sort_values(["device", "rank"])
    rows = ROWS.to_pandas().assign(p=trained.result.model.predict(ROWS))
    best = rows.sort_values(["device", "p"], ascending=[True, False]).groupby("device").head(2)
    assert (found["id"].tolist(), found["rank"].tolist()) == (best["id"].tolist(), [1, 2] * 3)
    shares = trained.result.model.explain(ROWS.take(best.index[:1].to_numpy())).drop_columns("baseline").to_pylist()[0]
    strongest = dict(sorted(shares.items(), key=lambda item: -abs(item[1]))[:3])
    assert {x["column"]: x["share"] for x in found["reasons"].iloc[0]} == pytest.approx(strongest, abs=1e-5)
