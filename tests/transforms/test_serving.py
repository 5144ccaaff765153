"""A request alone gives what scoring gives: the bundle makes the joins, aggregates, histories and derived columns."""

import json
import logging
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xxhash

import sparkwide
from sparkwide import DataError, Job
from sparkwide.dataset.stage import encode
from sparkwide.inference.portable import export_model
from sparkwide.inference.scoring.stage import score
from sparkwide.models.bundle import Bundle
from sparkwide.registry.stage import promote
from sparkwide.storage.location import Location
from sparkwide.transforms import served as serving
from tests.running import changed, mlflows_predictions, train_here
from tests.transforms.support import SECTIONS, START, joins, log_of, oracle

DERIVE = {
    "rate": "try_divide(user_item_y_2d, user_item_count_2d)",
    "dear": "price > 12",
    "domain": "upper(split_part(user, '@', 1))",
    "weekday": "dayofweek(ts)",
    "markup": "2 * expm1(log1p(price - 12) / 2)",
}


@pytest.fixture(scope="module")
def served(spark, tmp_path_factory):
    folder, log = tmp_path_factory.mktemp("served"), log_of(0, 1500, days=12)
    log.to_parquet(folder / "log.parquet")
    asked = log_of(1, 60)[["id", "user", "item"]].assign(item=np.arange(60) % 12)
    asked["ts"] = (START + pd.Timedelta(days=12) + pd.to_timedelta(np.arange(60), "h")).as_unit("us")
    asked.loc[3, "user"] = "o'); --\\'$1@example.org"
    asked.to_csv(folder / "asked.csv", index=False)
    job = Job.of(
        workdir=str(folder / "work"),
        input={"path": str(folder / "log.parquet"), "time": "ts"},
        join=joins(folder),
        derive=DERIVE,
        features=[
            {"columns": ["user", "item", "brand", "brand_history", "dear", "domain", "weekday"], "buckets": 99},
            {"columns": "item_history", "share": "item"},
            {"cross": ["brand", "weekday"], "buckets": 99},
            {"columns": ["price", "rate", "markup"], "encoding": "numeric"},
            {"columns": "brand_since", "encoding": "bucketize"},
        ],
        model={"type": "wide"},
        train={"steps": 30, "keep": "last"},
        score={"input": {"path": str(folder / "asked.csv"), "keys": "id"}},
        promote={"to": str(folder / "live"), "when_unsure": "promote"},
        **SECTIONS,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(serving, "KEPT_WHOLE", 100)
        encode(spark, job)
    model = train_here(job)
    manifest = score(spark, job)
    scored = pd.read_parquet(folder / "work/predictions").astype({"id": int}).sort_values("id").prediction.to_numpy()
    assert len(set(scored.round(4))) > 30
    return SimpleNamespace(job=job, folder=folder, log=log, asked=asked, model=model, scored=scored, manifest=manifest)


def test_a_request_alone_gives_what_scoring_gives_without_spark_or_tensorflow(served):
    program = """
import json, sys, sparkwide
model = sparkwide.load(sys.argv[1])
print(json.dumps([model.predict(row)[0] for row in json.load(sys.stdin)]))
assert not {"pyspark", "tensorflow", "sqlglot"} & set(sys.modules)
"""
    rows = served.asked.to_json(orient="records", date_format="iso")
    command = [sys.executable, "-c", program, f"{served.job.workdir}/model"]
    found = subprocess.run(command, input=rows, capture_output=True, text=True)
    assert found.returncode == 0, found.stderr
    np.testing.assert_allclose(json.loads(found.stdout), served.scored, atol=1e-6)


def test_mlflow_passes_on_a_bare_request_and_a_supplied_column(served, tmp_path):
    bundle, fresh = f"{served.job.workdir}/model", served.asked.assign(brand="core", item_history=[[1, 1]] * 60)
    for name, rows in {"bare": served.asked, "fresh": fresh}.items():
        found = mlflows_predictions(bundle, tmp_path / name, rows.to_json(orient="records", date_format="iso"))
        np.testing.assert_allclose(found, served.model.predict(rows), atol=1e-6)


def test_the_columns_that_pandas_works_out_give_the_same_and_a_supplied_one_wins(served):
    whole, model = oracle(served.asked, served.log), served.model
    np.testing.assert_allclose(model.predict(whole), served.scored, atol=1e-6)
    first, second = served.asked.to_dict("records")[:2]
    fresh = {"item_history": [1, 1, 1], "brand": "core"}
    mixed = model.predict([first, second | fresh, second])
    np.testing.assert_allclose(mixed[[0, 2]], served.scored[:2], atol=1e-6)
    assert mixed[1] == pytest.approx(model.predict(second | fresh)[0]) != pytest.approx(mixed[2])


def test_transform_uses_the_bundle_and_leaves_the_frame_as_it_was(spark, served):
    found = served.model.transform(spark.createDataFrame(served.asked)).toPandas().sort_values("id")
    np.testing.assert_allclose(found.prediction, served.scored, atol=1e-6)
    own = served.model.transform(spark.createDataFrame(served.asked.assign(brand="core"))).toPandas()
    assert list(own.columns) == [*served.asked.columns, "brand", "prediction"]
    assert set(own.brand) == {"core"}
    np.testing.assert_allclose(own.prediction, served.model.predict(own.drop(columns="prediction")), atol=1e-6)


def test_aggregates_are_numeric_features_unless_a_block_names_them(served):
    features = Bundle.open(Location.of(served.job.workdir) / "model").encoder.by_name
    assert (features["brand_since"].encoding, features["user_item_y_6h"].encoding) == ("bucketize", "numeric")
    assert "brand_since:numeric" not in features


def test_a_row_from_before_what_the_bundle_remembers_is_an_error(served):
    with pytest.raises(DataError, match="further back than the model remembers"):
        served.model.predict({"user": "u1@example.org", "item": 1, "ts": START})


def test_the_bundle_holds_no_private_value(served):
    content = b"".join(file.read_bytes() for file in Path(served.job.workdir, "model").rglob("*") if file.is_file())
    assert b"example.org" not in content
    assert b"acme" not in content


def test_unmatched_rows_are_counted_and_their_drift_is_reported(spark, served, caplog):
    assert served.manifest.unmatched["join[0]"] == (served.asked.item > 5).sum()
    data = Bundle.open(Location.of(served.job.workdir) / "model").manifest.data
    assert data.unmatched["join[0]"] == pytest.approx((served.log.item > 5).mean())
    with caplog.at_level(logging.WARNING, "sparkwide"):
        score(spark, served.job, force=True)
    assert "join[0] finds no match for 50.0% of the scored rows, against 1" in caplog.text


def test_the_exported_state_gives_the_same_columns_by_its_rules(served, tmp_path):
    export_model(Bundle.open(Location.of(served.job.workdir) / "model"), Location.of(tmp_path / "out"))
    states = json.loads((tmp_path / "out/inputs.json").read_text())["state"]
    _, prices, pairs, _, history = states
    assert [state["kind"] for state in states] == ["join", "join", "aggregate", "aggregate", "history"]

    def key_of(hashes):
        key = 0
        for own in hashes:
            key = (key * 0x9E3779B97F4A7C15 + own) % 2**64
        return key

    def seen(state, row, *more):
        rows = pd.read_parquet(tmp_path / "out" / state["file"])
        key = key_of([*(xxhash.xxh64_intdigest(str(row[x]).encode()) for x in state["key"]), *more])
        return rows[(rows._key.to_numpy().view(np.uint64) == np.uint64(key)) & (rows._time < row["ts"].timestamp())]

    for row in oracle(served.asked[:6], served.log).to_dict("records"):
        events = seen(pairs, row)
        recent = events[events._time >= row["ts"].timestamp() - pairs["keys"]["windows"][1]]
        found = len(recent), recent.amount.sum(), seen(pairs, row, 2).y.sum()
        assert found == pytest.approx([row[f"user_item_{x}_2d"] for x in ("count", "amount", "y")])
        assert seen(prices, row).price.iloc[-1] == row["price"]
        hashes = [xxhash.xxh64_intdigest(str(item).encode()) for item in row["item_history"]]
        assert seen(history, row).item_history.to_numpy().view(np.uint64)[-4:].tolist() == hashes


@pytest.mark.slow
def test_the_gate_looks_up_what_only_the_live_model_reads(spark, served, tmp_path):
    assert promote(spark, served.job, force=True).promoted
    alone = promote(spark, changed(served.job, promote__to=str(tmp_path / "other")), force=True).metrics["candidate"]
    simpler = Job.of(
        **{key: served.job.settings()[key] for key in ("input", "label", "model", "train", "promote")},
        workdir=str(tmp_path / "work"),
        aggregate={"by": ["user", "item"], "windows": "2d", "sum": "amount"},
        join=served.job.settings()["join"],
        features=[{"columns": "item"}],
    )
    encode(spark, simpler)
    train_here(simpler)
    assert promote(spark, simpler).metrics["live"]["logloss"] == pytest.approx(alone["logloss"], abs=1e-6)


def test_an_expression_that_differs_from_spark_must_be_supplied(spark, tmp_path, caplog):
    log_of(0, 200).to_parquet(tmp_path / "log.parquet")
    job = Job.of(
        workdir=str(tmp_path / "work"),
        input={"path": str(tmp_path / "log.parquet")},
        label={"column": "y"},
        derive={"bucket": "hash(user) % 4", "twice": "bucket * 2 + item"},
        features=[{"columns": "twice", "encoding": "onehot"}],
        model={"type": "wide"},
        train={"steps": 5},
    )
    with caplog.at_level(logging.WARNING, "sparkwide"):
        encode(spark, job)
    assert "derive.bucket cannot be computed without Spark" in caplog.text
    assert "derive.twice" not in caplog.text
    model = train_here(job)
    with pytest.raises(DataError, match="lack the derived column 'bucket'"):
        model.predict({"user": "u1", "item": 1})
    assert model.predict({"bucket": 1, "item": 1}) == model.predict({"twice": 3})


@pytest.mark.slow
def test_aggregates_of_coin_flips_predict_nothing(spark, tmp_path):
    log = log_of(7, 40_000, days=30).assign(user=np.random.default_rng(0).integers(0, 3000, 40_000))
    log.to_parquet(tmp_path / "log.parquet")
    job = Job.of(
        workdir=str(tmp_path / "work"),
        input={"path": str(tmp_path / "log.parquet"), "time": "ts"},
        label={"column": "y"},
        aggregate=[{"by": by, "windows": ["1h", "7d"], "sum": "y"} for by in ("user", "item", ["user", "item"])],
        features=[{"columns": ["user", "item"]}],
    )
    assert sparkwide.run(job, spark=spark).metrics["test"]["auc"] < 0.53
