import json
import os

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.datasets import load_svmlight_file

from sparkwide import DataError, Job, JobError
from sparkwide.dataset.conversion import convert
from sparkwide.dataset.plan import Plan
from sparkwide.dataset.stage import encode
from sparkwide.training.plan import Training
from tests.running import changed, stored


def job_over(folder, content=None, **sections):
    if content is not None:
        (folder / "rows.csv").write_text(content)
        sections["input"] = {"path": str(folder / "rows.csv")} | sections.get("input", {})
    defaults = {
        "label": {"column": "y"},
        "features": [{"columns": ["x"], "buckets": 1000}],
        "split": {"valid": 0, "test": 0},
    }
    return Job.of(workdir=str(folder / "work"), **defaults | sections)


def keys(encoded, split):
    return stored(encoded, split)["carried"].combine_chunks().field(0).to_pylist()


def test_every_row_is_accounted_for(spark, tmp_path):
    lines = [f"{i},{i % 2 if i % 100 else 'maybe'},{i % 7}" for i in range(3000)]
    job = job_over(
        tmp_path,
        "\n".join(["id,y,x", *lines]),
        input={"max_bad_rows": 30, "where": "id >= 500", "keys": ["id"]},
        split={},
        sample={"negatives": 0.5, "test": 0.5},
    )
    encoded = encode(spark, job)
    rows = encoded.manifest.rows
    assert (rows.read, rows.rejected) == (2500, 25)
    assert rows.train + rows.valid + rows.test + rows.dropped == 2475
    assert [len(stored(encoded, split)) for split in ("train", "valid", "test")] == [rows.train, rows.valid, rows.test]
    assert np.mean(stored(encoded, "train")["label"]) == pytest.approx(2 / 3, abs=0.04)
    assert encoded.manifest.labels["label"].mean == pytest.approx(0.5, abs=0.04)
    aside = pq.read_table(tmp_path / "work/encoded/rejected")["row"].to_pylist()
    assert sorted(int(json.loads(row)["id"]) for row in aside) == list(range(500, 3000, 100))
    replayed = Plan(spark, job).replay(encoded.encoder, "test").select("id").collect()
    assert sorted(row.id for row in replayed) == sorted(keys(encoded, "test"))


def test_partitioning_changes_neither_the_split_nor_the_order(spark, tmp_path):
    rows = spark.range(2000).selectExpr("id", "id >= 1000 AS y", "id % 50 AS x")
    job = job_over(tmp_path, input={"keys": ["id"]}, split={"key": ["x"], "valid": 0.2, "test": 0.2})
    tables = []
    for partitions in (2, 7):
        encoded = encode(spark, job, rows.repartition(partitions))
        tables.append([stored(encoded, split) for split in ("train", "valid", "test")])
    assert tables[0] == tables[1]
    assert not {key % 50 for key in keys(encoded, "valid")} & {key % 50 for key in keys(encoded, "test")}
    assert np.mean(tables[0][0]["label"][:200]) == pytest.approx(0.5, abs=0.15)  # though the source is sorted by label


def test_what_is_fitted_sees_the_training_period_alone(spark, tmp_path):
    lines = [
        f"2024-01-{day:02d},{i % 2},{'old' if day < 9 else 'new'},{day + 1000 * (day >= 9)}"
        for day in range(1, 11)
        for i in range(4)
    ]
    features = [
        {"columns": "x", "encoding": "onehot"},
        {"columns": "n", "encoding": "numeric"},
        {"columns": "n", "encoding": "bucketize"},
    ]
    split = {"by": "time", "column": "day", "valid": "2024-01-09", "test": 0.1}
    encoded = encode(spark, job_over(tmp_path, "\n".join(["day,y,x,n", *lines]), features=features, split=split))
    category, number, buckets = encoded.encoder.features
    assert (encoded.rows("train"), encoded.rows("valid"), encoded.rows("test")) == (32, 4, 4)
    assert encoded.vocabularies.read(category.name, ["value"])["value"].to_pylist() == ["old"]
    assert (number.scalings[0].mean, buckets.edges) == (4.5, (2, 3, 4, 5, 6, 7, 8))
    assert encoded.manifest.unknown_rates == {"x": 1.0}


@pytest.mark.parametrize("negatives", [["0", "False", "false", "0.0"], ["-1", "-1.0", "-1", "-1e+00"]])
def test_all_spellings_of_a_label_agree_and_names_may_be_odd(spark, tmp_path, negatives):
    labels = ["1", "+1", "true", "TRUE", "1.0", *negatives]
    content = "\n".join(["Is.Click,it's `x`,prediction", *(f"{label},a,0.5" for label in labels)])
    features = [{"columns": ["IT'S `X`", "twice"], "buckets": 10}]
    job = job_over(
        tmp_path, content, label={"column": "is.click"}, features=features, derive={"twice": "prediction * 2"}
    )
    assert sorted(stored(encode(spark, job), "train")["label"].to_pylist()) == [0] * 4 + [1] * 5


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2,1,1", "row 3 (line 4), has '2' in column 'y'"),
        ("1,30d,1", "row 3 (line 4), has '30d' in column 'x', which must hold numbers"),
        ("1,1,-1", "row 3 (line 4), has '-1' in column 'w', the weight"),
        ("1,1", "row 3 (line 4), has 2 fields"),
    ],
)
def test_a_bad_row_stops_the_job_with_its_file_row_and_column(spark, tmp_path, row, message):
    features = [{"columns": "x", "encoding": "numeric"}]
    job = job_over(tmp_path, f"y,x,w\n1,NA,1\n0,2,1\n{row}\n", label={"column": "y", "weight": "w"}, features=features)
    with pytest.raises(DataError) as error:
        encode(spark, job)
    assert f"rows.csv, {message}" in str(error.value)
    assert not (tmp_path / "work/encoded").exists()


@pytest.mark.parametrize(
    ("content", "sections", "message"),
    [
        ("y,x\n", {}, "has no rows"),
        ("y,x\n1,a\n1,b\n", {}, "one class only"),
        ("y,z\n1,a\n", {}, "no column 'x'"),
        ("y,x\n1,a\n", {"derive": {"d": "nowhere + 1"}}, "derive.d: .*nowhere"),
        ("y,x\n1,1\n0,2\n", {"split": {"by": "time", "column": "x", "valid": 0, "test": 9}}, "test split is empty"),
        ("y,x\n1,4\n0,5\n", {"features": [{"columns": "x", "encoding": "ids", "buckets": 5}]}, "'5' in column 'x'"),
    ],
)
def test_data_that_cannot_train_is_refused(spark, tmp_path, content, sections, message):
    with pytest.raises((DataError, JobError), match=message):
        encode(spark, job_over(tmp_path, content, **sections))


def test_unchanged_work_is_skipped_and_stale_work_never_used(spark, tmp_path):
    job = job_over(tmp_path, "y,x\n1,a\n0,b\n")
    manifest = tmp_path / "work/encoded/manifest.json"
    encode(spark, job)
    first = manifest.stat().st_mtime_ns
    encode(spark, job)
    assert manifest.stat().st_mtime_ns == first
    with pytest.raises(JobError, match=r"stale: features\[x\].buckets changed"):
        Training.of(changed(job, features__0__buckets=5))
    (tmp_path / "rows.csv").write_text("y,x\n1,a\n0,b\n7,c\n")
    with pytest.raises(DataError, match="'7'"):
        encode(spark, job)
    assert manifest.stat().st_mtime_ns == first
    os.remove(part := tmp_path / "work/encoded/train/part-00000.parquet")
    with pytest.raises(DataError, match=f"{part} is missing"):
        Training.of(job).encoded.verify("train")


def test_a_restated_table_counts_as_a_change(spark, tmp_path):
    job = job_over(tmp_path, input={"table": "restated"})
    prints = []
    for rows in (10, None, 12):
        if rows:
            spark.range(rows).selectExpr("id % 2 AS y", "id AS x").write.mode("overwrite").saveAsTable("restated")
        prints.append(encode(spark, job).manifest.fingerprint)
    assert prints[0] == prints[1] != prints[2]


def test_a_history_holds_strictly_earlier_events(spark, tmp_path):
    random = np.random.default_rng(0)
    events = sorted({tuple(map(int, random.integers(0, (4, 20, 12)))) for _ in range(120)})
    frame = spark.createDataFrame([(*event, event[2] % 3) for event in events], "user int, time int, x int, kind int")
    history = {"user": "user", "item": "x", "time": "time", "attributes": ["kind"], "max_length": 5, "negatives": 2}
    features = [{"columns": ["x", "x_history", "kind_history"], "encoding": "onehot"}]
    rows = Plan(spark, job_over(tmp_path, history=history, features=features), frame).rows.frame.collect()
    assert sorted((row.user, row.time, row.x) for row in rows if row.y) == events
    arrival = {item: min(time for _, time, x in events if x == item) for *_, item in events}
    with_a_choice = [time for _, time, _ in events if sum(first <= time for first in arrival.values()) > 1]
    assert sorted(row.time for row in rows if not row.y) == sorted(2 * with_a_choice)
    assert all(arrival[row.x] <= row.time for row in rows)  # no item from the future is a negative
    for row in rows:
        assert row.x_history == [item for user, time, item in events if user == row.user and time < row.time][-5:]
        assert (row.kind, row.kind_history) == (row.x % 3, [item % 3 for item in row.x_history])


def test_scikit_learn_reads_our_libsvm_as_our_own_matrix(spark, trained, tmp_path):
    convert(spark, trained.job, "libsvm", str(tmp_path / "libsvm"))
    scored = pq.read_table(trained.folder / "predictions")
    ours = trained.result.model.to_csr(trained.rows.take(2**63 - 1 - scored["id"].to_numpy()))
    (file,) = (tmp_path / "libsvm/test").glob("part-*")
    theirs, labels = load_svmlight_file(str(file), n_features=ours.shape[1], zero_based=False)
    np.testing.assert_allclose(theirs.toarray(), ours.toarray(), rtol=1e-6)
    assert labels.tolist() == scored["click"].to_pylist()


@pytest.mark.parametrize(("to", "column"), [("tfrecord", "ids"), ("hugectr", "f0_site")])
def test_converted_rows_can_be_trained_on(spark, trained, tmp_path, to, column):
    convert(spark, trained.job, to, str(tmp_path / to))
    job = job_over(
        tmp_path,
        input={"path": str(tmp_path / to / "test")},
        label={"column": "label"},
        features=[{"columns": column, "encoding": "ids"}],
    )
    assert encode(spark, job).rows("train") == trained.result.metrics["test"]["rows"]


def test_the_index_base_is_decided_once_for_all_files(spark, tmp_path):
    (tmp_path / "train.libsvm").write_text("1 1:1 4:2\n-1 2:1\n")
    features = [{"columns": "ids", "encoding": "ids", "values": "values"}]
    for line, first, expected in [("1 2:1\n", 1, [[0, 3], [1]]), ("1 0:1\n", 0, [[1, 4], [2]])]:
        (tmp_path / "test.libsvm").write_text(line)
        split = {"by": "files", "valid": 0, "test": str(tmp_path / "test.libsvm")}
        job = job_over(
            tmp_path,
            input={"path": str(tmp_path / "train.libsvm")},
            label={"column": "label"},
            features=features,
            split=split,
        )
        encoded = encode(spark, job, force=True)
        assert (encoded.encoder.features[0].first_id, sorted(stored(encoded, "train")["f0_ids"].to_pylist())) == (
            first,
            expected,
        )


def test_no_setting_of_the_model_makes_the_rows_stale_and_another_key_is_named(spark, tmp_path):
    job = job_over(tmp_path, "y,x\n" + "0,a\n1,b\n" * 20)
    encoded = encode(spark, job)
    block = job.settings()["features"][0] | {"embedding_dim": 3, "use": "deep", "optimizer": {"type": "sgd"}}
    other = changed(
        job,
        workdir=str(tmp_path / "other"),
        encoded=str(encoded.root),
        features=[block],
        model__type="dcn",
        optimizer__layers__learning_rate=0.1,
        train__epochs=7,
    )
    assert encode(spark, other) == Training.of(other).encoded == encoded
    with pytest.raises(JobError, match=r"features\[x\]\.buckets changed"):
        Training.of(changed(other, features=[block | {"buckets": 7}]))


def test_a_row_that_recurs_often_is_written_as_often(spark, tmp_path):
    rows = spark.range(30_000).selectExpr("if(id < 25000, 0, id) AS x", "id % 1000 = 0 AND id >= 25000 AS y")
    written = stored(encode(spark, job_over(tmp_path, features=[{"columns": "x", "encoding": "ids"}]), rows), "train")
    assert sorted(written["f0_x"].to_pylist()) == [0] * 25_000 + list(range(25_000, 30_000))
    assert np.mean(written["f0_x"].to_numpy()[:3000] > 0) == pytest.approx(1 / 6, abs=0.03)


def test_hundreds_of_columns_are_each_fitted_to_their_own_values(spark, tmp_path):
    lines = [["y", *(f"{kind}{n}" for kind in "ab" for n in range(150))]]
    lines += [[row % 2, *(row % (n + 1) for _ in "ab" for n in range(150))] for row in range(200)]
    features = [{"columns": "a*", "encoding": "onehot"}, {"columns": "b*"}]
    job = job_over(tmp_path, "\n".join(",".join(map(str, line)) for line in lines), features=features)
    sizes = [feature.buckets for feature in encode(spark, job).encoder.features]
    assert sizes[:150] == list(range(1, 151))
    np.testing.assert_allclose(sizes[150:], np.maximum(1024, 16 * np.arange(1, 151)), rtol=0.1)


def test_fractions_are_never_hashed(spark, tmp_path):
    rows = spark.range(100).selectExpr("id % 2 AS y", "array(0, 1) AS x", "array(id * 1000.5D, 1D) AS v")
    with pytest.raises(JobError, match="lists of fractions"):
        encode(spark, job_over(tmp_path, features=[{"columns": "v", "buckets": 9}]), rows)
