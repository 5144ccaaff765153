import logging
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

from sparkwide import DataError, Job, JobError, load
from sparkwide.dataset.stage import encode
from sparkwide.inference.predictor import shared_predictor
from sparkwide.inference.scoring.stage import score
from tests import generated
from tests.running import changed, train_here

ROWS = generated.clicks(300, seed=2).drop_columns(["click", "slot"])


@pytest.fixture(scope="module")
def expected(trained):
    return dict(zip(ROWS["id"].to_pylist(), trained.result.model.predict(ROWS), strict=True))


@pytest.fixture
def scoring(trained, tmp_path):
    source = {"path": generated.write(ROWS, tmp_path / "new.parquet"), "keys": ["id", "user"]}

    def job(**settings):
        model = f"{trained.job.workdir}/model"
        return changed(trained.job, workdir=str(tmp_path / "work"), score={"input": source, "model": model} | settings)

    return job


def test_predict_equals_what_was_scored_from_the_encoded_rows(trained):
    written = pq.read_table(trained.folder / "predictions")
    raw = trained.rows.take(2**63 - 1 - written["id"].to_numpy())
    assert written.column_names == ["id", "click", "prediction", "model_id"]
    np.testing.assert_allclose(trained.result.model.predict(raw), written["prediction"], atol=1e-6)


def test_predict_takes_any_kind_of_rows_one_or_many(trained, expected):
    model, values = trained.result.model, list(expected.values())
    np.testing.assert_allclose(model.predict(ROWS.to_pylist()), values, atol=1e-6)
    np.testing.assert_allclose(model.predict(ROWS.to_pandas(types_mapper=pd.ArrowDtype)), values, atol=1e-6)
    np.testing.assert_allclose(model.predict(ROWS.to_pandas(integer_object_nulls=True)), values, atol=1e-6)
    np.testing.assert_allclose([model.predict([row])[0] for row in ROWS.to_pylist()[:60]], values[:60], atol=1e-6)
    assert model.predict([]).shape == (0,)
    with pytest.raises(DataError, match="no column 'site'"):
        model.predict(ROWS.drop_columns("site"))
    with pytest.raises(DataError, match="If 'site_id' is that column, rename it"):
        model.predict(ROWS.rename_columns({"site": "site_id"}))
    with pytest.raises(DataError, match="not a list of other values"):
        model.predict([3, 4])
    with pytest.raises(JobError, match=f"which is {trained.job.workdir}/model"):
        load(trained.job.workdir)


def test_unlabelled_rows_get_one_prediction_each_with_their_keys(spark, scoring, expected, tmp_path):
    job = scoring(path=str(tmp_path / "out"))
    manifest = score(spark, job)
    written = pq.read_table(tmp_path / "out")
    assert (
        written.select(["id", "user"]).sort_by("id").to_pylist()
        == ROWS.select(["id", "user"]).sort_by("id").to_pylist()
    )
    np.testing.assert_allclose(written["prediction"], [expected[key] for key in written["id"].to_pylist()], atol=1e-6)
    assert max(manifest.drift.values()) < 0.1
    files = sorted((tmp_path / "out").iterdir())
    score(spark, job)
    assert sorted((tmp_path / "out").iterdir()) == files


def test_drift_and_unknown_values_are_recorded(spark, scoring, tmp_path, caplog):
    job = scoring(path=str(tmp_path / "out"))
    generated.write(ROWS.set_column(1, "site", [["never seen"] * 300]), tmp_path / "new.parquet")
    with caplog.at_level(logging.WARNING, "sparkwide"):
        manifest = score(spark, job)
    assert manifest.unknown == {"site": 300}
    assert "drifted from training: site" in caplog.text


def test_a_bad_row_stops_scoring_or_gets_no_prediction(spark, scoring, tmp_path):
    job = scoring(path=str(tmp_path / "out"))
    generated.write(ROWS.set_column(5, "price", [["1.5"] * 7 + ["cheap"] + ["2"] * 292]), tmp_path / "new.parquet")
    with pytest.raises(DataError, match=r"new.parquet, row 8, has 'cheap' in column 'price'"):
        score(spark, job)
    assert not (tmp_path / "out").exists()
    assert score(spark, changed(job, score__input__max_bad_rows=1)).rejected == 1
    written = pq.read_table(tmp_path / "out")
    assert (len(written), written["prediction"].null_count, len(pq.read_table(tmp_path / "work/score-rejected"))) == (
        300,
        1,
        1,
    )


def test_a_partition_is_replaced_alone_and_survives_a_failure(spark, scoring, tmp_path):
    for day in ("a/1", "2", "a/1"):
        score(spark, scoring(table="ads.scores", partition={"dt": day}))
    job = scoring(table="ads.scores", partition={"dt": "2"})
    generated.write(ROWS.set_column(5, "price", [["cheap"] * 300]), tmp_path / "new.parquet")
    with pytest.raises(DataError):
        score(spark, job)
    assert dict(map(tuple, spark.table("ads.scores").groupBy("dt").count().collect())) == {"a/1": 300, "2": 300}
    with pytest.raises(JobError, match="partitioned by"):
        score(spark, scoring(table="ads.scores"))


@pytest.mark.parametrize(
    "output",
    [{"path": "out"}, {"path": "out", "mode": "append", "top": 300}, {"table": "standing", "partition": {"dt": "1"}}],
    ids=["folder", "appended top", "partition"],
)
@pytest.mark.slow
def test_having_nothing_to_score_leaves_the_predictions_that_stand(spark, scoring, tmp_path, output):
    def standing():
        rows = spark.table("standing").toPandas() if "table" in output else pd.read_parquet(tmp_path / "out")
        return sorted(rows["prediction"].dropna())

    job = scoring(**output | ({"path": str(tmp_path / "out")} if "path" in output else {}))
    score(spark, job)
    before = standing()
    with pytest.raises(DataError, match=r"nothing to score in .*new\.parquet: it has no rows that `where` keeps"):
        score(spark, changed(job, score__input__where="item < 0"))
    for rows, cause in ((ROWS.slice(0, 0), "it has no rows"), (ROWS.set_column(5, "price", [["x"] * 300]), "all 300")):
        generated.write(rows, tmp_path / "new.parquet")
        with pytest.raises(DataError, match=f"nothing to score.*{cause}"):
            score(spark, changed(job, score__input__max_bad_rows=300))
    assert (standing(), len(before)) == (before, 300)


def test_appending_again_makes_no_duplicates(spark, scoring, tmp_path):
    job = scoring(table="appended", mode="append")
    score(spark, job)
    score(spark, job)
    score(spark, changed(job, score__input__where="item < 10"))
    assert spark.table("appended").count() == 300 + sum(item < 10 for item in ROWS["item"].to_pylist())


def test_scoring_refuses_to_clash_or_to_remove_other_files(spark, scoring, tmp_path):
    with pytest.raises(JobError, match=r"holds 'new\.parquet'"):
        score(spark, scoring(path=str(tmp_path)))
    with pytest.raises(JobError, match="two columns 'prediction'"):
        score(spark, changed(scoring(path="unused"), score__input__keys=["Prediction"]))


@pytest.mark.slow
def test_the_model_loads_once_a_process_over_many_tiny_partitions(spark, trained, expected, tmp_path):
    rows = spark.read.parquet(generated.write(ROWS.slice(0, 30), tmp_path / "rows.parquet")).repartition(40, "id")
    scored = trained.result.model.transform(rows)
    assert scored.columns == [*rows.columns, "prediction"]
    assert {row.id: row.prediction for row in scored.collect()} == pytest.approx(
        dict(list(expected.items())[:30]), abs=1e-6
    )

    def loads(batches):
        list(batches)
        yield pa.record_batch({"process": [os.getpid()], "loads": [shared_predictor.cache_info().misses]})

    before = dict(spark.range(0, 40, 1, 40).mapInArrow(loads, "process long, loads long").collect())
    scored.collect()
    after = dict(spark.range(0, 40, 1, 40).mapInArrow(loads, "process long, loads long").collect())
    assert sum(after.values()) > 0
    assert all(count <= before.get(process, 0) + 1 for process, count in after.items())


def test_transform_works_on_a_stream(spark, trained, expected, tmp_path):
    (tmp_path / "in").mkdir()
    schema = spark.read.parquet(generated.write(ROWS, tmp_path / "in/rows.parquet")).schema
    scored = trained.result.model.transform(spark.readStream.schema(schema).parquet(str(tmp_path / "in")))
    scored.writeStream.format("memory").queryName("streamed").trigger(availableNow=True).start().awaitTermination()
    assert {row.id: row.prediction for row in spark.table("streamed").collect()} == pytest.approx(expected, abs=1e-6)


def test_the_saved_model_serves_in_plain_tensorflow(trained, expected):
    loaded = tf.saved_model.load(f"{trained.job.workdir}/model/saved_model")
    outputs = loaded.signatures["serving_default"](**trained.result.model.serving_inputs(ROWS))
    np.testing.assert_allclose(outputs["prediction"][:, 0], list(expected.values()), atol=1e-6)


def test_predict_needs_no_spark_and_maps_its_tables(trained, expected, tmp_path):
    program = (
        "import sys, psutil, sparkwide, pyarrow.parquet as pq\n"
        "model = sparkwide.load(sys.argv[1])\n"
        "print(model.predict(pq.read_table(sys.argv[2]))[0])\n"
        "assert 'pyspark' not in sys.modules\n"
        "assert any(region.path.endswith('wide.weights.npy') for region in psutil.Process().memory_maps())"
    )
    arguments = [f"{trained.job.workdir}/model", generated.write(ROWS, tmp_path / "rows.parquet")]
    printed = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, check=True).stdout
    assert float(printed) == pytest.approx(next(iter(expected.values())), abs=1e-6)


def test_a_json_key_may_be_null_all_day_but_not_gone(spark, trained, scoring, tmp_path):
    rows = ROWS.drop_columns("price").slice(0, 20)
    frame = rows.to_pandas(integer_object_nulls=True)
    job = scoring(input={"path": str(tmp_path / "day.jsonl"), "keys": ["id"]}, path=str(tmp_path / "out"))
    frame.assign(cost=1.5).to_json(tmp_path / "day.jsonl", orient="records", date_format="iso", lines=True)
    with pytest.raises(DataError, match="No row has the key 'price'"):
        score(spark, job)
    frame.assign(price=None).to_json(tmp_path / "day.jsonl", orient="records", date_format="iso", lines=True)
    score(spark, job)
    written = pq.read_table(tmp_path / "out").sort_by([("id", "descending")])
    expected = trained.result.model.predict(rows.append_column("price", pa.nulls(20)))
    np.testing.assert_allclose(written["prediction"], expected, atol=1e-6)


def test_an_appended_batch_is_known_by_its_rows(spark, scoring, tmp_path):
    def append(start):
        spark.read.parquet(str(tmp_path / "new.parquet")).localCheckpoint().createOrReplaceTempView("unversioned")
        query = f"SELECT * FROM unversioned WHERE id % 3 = {start}"
        score(spark, scoring(input={"sql": query, "keys": ["id"]}, path=str(tmp_path / "out"), mode="append"))
        return len(pq.read_table(tmp_path / "out"))

    assert [append(start) for start in (0, 1, 0)] == [100, 200, 200]


def test_transform_warns_of_a_window_and_takes_its_column_in_place_of_the_label(spark, tmp_path, caplog):
    rows = spark.range(200).selectExpr("id", "id % 5 AS shop", "int(id % 3 = 0) AS y")
    derive = {"rate": "avg(y) OVER (PARTITION BY shop)", "turn": "rank() OVER (ORDER BY id)"}
    features = [{"columns": list(derive), "encoding": "numeric"}]
    job = Job.of(workdir=str(tmp_path), label={"column": "y"}, derive=derive, features=features, model={"type": "wide"})
    encode(spark, job, rows)
    model = train_here(changed(job, train__steps=3))
    with pytest.raises(JobError, match=r"no column 'y', which derive\.rate needs\. Supply either"):
        model.transform(rows.drop("y"))
    caplog.clear()
    (row,) = model.transform(spark.sql("SELECT 7 AS id, 0.5D AS rate")).collect()
    assert row.prediction == pytest.approx(model.predict({"rate": 0.5, "turn": 1})[0])
    assert [message.split()[0] for message in caplog.messages if "is a window" in message] == ["derive.turn"]


def test_one_days_rows_have_not_drifted_in_their_day_of_the_week(spark, tmp_path):
    rows, hours = generated.clicks(1400).select(["click", "site"]).to_pandas(), np.arange(1400) % 168
    rows["at"] = (pd.Timestamp("2026-03-02") + pd.to_timedelta(hours, "h")).as_unit("us")
    rows.to_parquet(tmp_path / "week.parquet")
    rows[hours < 12].to_parquet(tmp_path / "morning.parquet")
    job = Job.of(
        workdir=str(tmp_path / "work"),
        input={"path": str(tmp_path / "week.parquet")},
        label={"column": "click"},
        features=[{"columns": "at", "encoding": "time"}, {"cross": ["at.dayofweek", "site"]}],
        model={"type": "wide"},
        train={"steps": 1},
        score={"input": {"path": str(tmp_path / "morning.parquet")}},
    )
    encode(spark, job)
    train_here(job)
    assert score(spark, job).drift.keys() == {"at.hour"}
