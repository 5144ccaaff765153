"""One file gives the same predictions whoever reads it, and whichever types that reader chooses."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import xxhash

from sparkwide import DataError, Job
from sparkwide.dataset.stage import encode
from sparkwide.evaluation.report.stage import write_report
from sparkwide.evaluation.stage import evaluate
from sparkwide.inference.scoring.stage import score
from sparkwide.models.runtime import onnx_runner
from sparkwide.spark import session
from tests.running import changed, portable_predictions, train_here

TEXTS = {
    "zip": ["00501", "01234", "90210", ""],
    "size": ["0.50", "1.25", "3.00", "12.10"],
    "phone": ["+4930", "+33", "+1", "+44"],
    "flag": ["True", "False", "TRUE", ""],
    "country": ["NA", "DE", "FR", "US"],
    "shop": ["-999", "3", "4", "\\N"],
    "clock": ["09:30", "10:00", "23:59", "00:00"],
    "tags": ["a|b", " b | c ||", "2.10|2.1", ""],
    "listed": ['["a", "b"]', "{b,c}", "a, c", "[]"],
    "price": ["-999", "1.5", "-999.0", "80"],
    "at": ["2024-07-01 00:30:00", "2024-07-01 12:00:00", "2024-01-05 23:00:00", ""],
}
AMBIGUOUS = {
    "version": ["2.1", "2.10", "2.2", "3.0"],
    "code": ["007", "7", "70", "8"],
    "user": ["9223372036854775707", "9223372036854775708", "5", ""],
    "region": ["NA", "EU", "", "None"],
}
"""No reader that guesses types can tell all of a column's values apart."""
MODEL = {"type": "wide", "initializer": "normal", "init_scale": 0.3}


@pytest.fixture(scope="module")
def case(spark, tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("spellings"), np.random.default_rng(0)
    rows = pd.DataFrame({name: random.choice(texts, 200) for name, texts in (TEXTS | AMBIGUOUS).items()})
    rows.assign(id=range(200), y=np.arange(200) % 2).to_csv(path := folder / "rows.csv", index=False)
    categories = [name for name in rows if name not in ("tags", "listed", "price", "at")]
    job = Job.of(
        workdir=str(folder / "work"),
        input={"path": str(path), "keys": "id", "missing": "-999"},
        label={"column": "y"},
        features=[
            {"columns": categories, "buckets": 1000},
            {"columns": "tags", "separator": "|", "buckets": 1000},
            {"columns": "listed", "separator": ",", "buckets": 1000},
            {"cross": ["zip", "country"], "buckets": 1000},
            {"columns": "price", "encoding": "bucketize", "edges": [0, 2]},
            {"columns": "at", "encoding": "time", "parts": "hour"},
        ],
        model=MODEL,
        train={"steps": 1},
        score={"input": {"path": str(path)}},
    )
    encode(spark, job)
    model = train_here(job)
    score(spark, job)
    scored = pq.read_table(folder / "work/predictions").to_pandas().astype({"id": int}).sort_values("id")
    return SimpleNamespace(job=job, path=path, rows=rows, model=model, scored=scored["prediction"].to_numpy())


def test_pandas_pyarrow_and_spark_give_the_predictions_of_score(spark, case):
    as_text = dict.fromkeys(AMBIGUOUS, pa.string())
    table = pyarrow.csv.read_csv(case.path, convert_options=pyarrow.csv.ConvertOptions(column_types=as_text))
    frames = [
        pd.read_csv(case.path, **options).assign(**case.rows[list(AMBIGUOUS)])
        for options in ({}, {"dtype": str}, {"dtype_backend": "pyarrow"}, {"parse_dates": ["at"]})
    ]
    for rows in (case.rows, table, table.to_pylist(), *frames):
        np.testing.assert_allclose(case.model.predict(rows), case.scored, atol=1e-6)
    np.testing.assert_allclose([case.model.predict(x)[0] for x in table.to_pylist()[:20]], case.scored[:20], atol=1e-6)

    with session.settings(spark, {"spark.sql.session.timeZone": "Asia/Tokyo"}):
        read = spark.read.options(header=True, escape='"').csv
        guessed = read(str(case.path), inferSchema=True).drop(*AMBIGUOUS, "clock")
        frame = guessed.join(read(str(case.path), inferSchema=False).select(*AMBIGUOUS, "clock", "id"), "id")
        found = case.model.transform(frame).orderBy("id").select("prediction").collect()
    np.testing.assert_allclose(np.ravel(found), case.scored, atol=1e-6)


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_text_keeps_its_values_apart_and_a_reader_that_has_merged_them_is_refused(case, name):
    assert len(set(case.model.predict([dict(case.rows.iloc[0]) | {name: x} for x in AMBIGUOUS[name]]))) == 4
    with pytest.raises(DataError, match=f"Column '{name}'"):
        case.model.predict(case.rows.assign(**{name: pd.read_csv(case.path)[name]}))


def test_a_renamed_key_is_refused_and_one_that_is_often_missing_may_be_absent(spark, case, tmp_path):
    def scored(rows):
        rows.assign(id=1).to_json(tmp_path / "rows.json", orient="records", lines=True)
        source = {"path": str(tmp_path / "rows.json")}
        return score(spark, changed(case.job, score={"input": source, "path": str(tmp_path / "out")}))

    with pytest.raises(DataError, match="No row has the key 'zip'"):
        scored(case.rows.rename(columns={"zip": "postcode"}))
    assert scored(case.rows[:3].drop(columns="zip")).rows == 3
    with pytest.raises(DataError, match="No row has the key 'size'"):
        case.model.predict(dict(case.rows.iloc[0].rename({"size": "volume"})))


def test_a_client_that_follows_the_written_rules_gets_the_same_predictions(case, tmp_path):
    portable_predictions(f"{case.job.workdir}/model", tmp_path, case.rows)
    description, run = json.loads((tmp_path / "inputs.json").read_text()), onnx_runner(str(tmp_path / "model.onnx"))
    assert all(
        key in " ".join([*description["rules"], *description["rules"].values()])
        for x in description["inputs"]
        for key in x["keys"]
        if key not in ("part", "timezone")
    )

    def canonical(text):
        return {"true": "1", "false": "0"}.get(text.lower()) or re.sub(r"^(-?\d+)\.0+$", r"\1", text)

    def passed(spec, row):
        keys, texts = spec["keys"], []
        for column in spec["columns"]:
            texts.append(None if canonical(row[column]) in keys["missing"][column] else row[column])
        if spec["kind"] != "hash":
            return (
                (np.nan if spec["kind"] == "number" else -1) if texts[0] is None else float(texts[0][11:13] or texts[0])
            )
        if separator := keys.get("separator"):
            text = texts[0] or ""
            text = re.sub(r'^[\[{]|[\]}]$|"', "", text) if separator == "," else text
            items = filter(None, (item.strip(" ") for item in text.split(separator)))
            return [hashed(canonical(item)) for item in items] or [0]
        texts = [text and canonical(text) for text in texts]
        return hashed(texts[0] if len(texts) == 1 else "".join("-" if x is None else f"{len(x)}:{x}" for x in texts))

    def hashed(text):
        return 0 if text is None else np.uint64(xxhash.xxh64_intdigest(text.encode())).view(np.int64)

    for row, wanted in zip(case.rows[:40].to_dict("records"), case.scored, strict=False):
        arrays = {x["name"]: np.array([passed(x, row)], x["type"]) for x in description["inputs"]}
        assert run(arrays)["prediction"][0, 0] == pytest.approx(wanted, abs=1e-5)


def test_the_spaces_and_the_decimal_commas_of_a_csv_file_travel_in_the_bundle(spark, tmp_path):
    lines = [f"{i % 2}; {'abc'[i % 3]}; {['1.234,5', '2.000', '0,5', '7'][i % 4]}" for i in range(60)]
    (path := tmp_path / "rows.csv").write_text("\n".join(["y; site; price", *lines]))
    features = [
        {"columns": "site", "buckets": 99},
        {"columns": "price", "encoding": "bucketize", "edges": [1, 5, 1500]},
    ]
    job = Job.of(
        workdir=str(tmp_path),
        input={"path": str(path)},
        label={"column": "y"},
        features=features,
        model=MODEL,
        train={"steps": 1},
    )
    encode(spark, job)
    model, clean = train_here(job), {"site": list("abca"), "price": [1234.5, 2000, 0.5, 7]}
    read = pd.read_csv(path, sep=";").rename(columns=str.strip)
    np.testing.assert_allclose(model.predict(read[:4]), model.predict(pd.DataFrame(clean)))


@pytest.mark.slow
def test_a_history_is_cut_as_in_training_and_hashed_values_are_stored_nowhere(spark, tmp_path):
    random = np.random.default_rng(0)
    users = [f"person{number}@mail.example" for number in random.integers(0, 20, 400)]
    events = pd.DataFrame({"user": users, "item": random.integers(0, 30, 400), "t": range(400), "site": "a"})
    events.to_parquet(tmp_path / "events.parquet")
    job = Job.of(
        workdir=str(tmp_path / "work"),
        input={"path": str(tmp_path / "events.parquet")},
        history={"user": "user", "item": "item", "time": "t", "negatives": 1, "max_length": 3},
        label={"column": "y"},
        features=[
            {"columns": ["user", "item_history"], "buckets": 99},
            {"cross": ["user", "site"], "encoding": "onehot"},
        ],
        model=MODEL,
        train={"steps": 1},
        evaluate={"group": "user"},
    )
    encode(spark, job)
    rows = [
        {"user": users[0], "site": "a", "item_history": history} for history in ([9, 8, 1, 2, 3], [1, 2, 3], [2, 3])
    ]
    whole, cut, shorter = train_here(job).predict(rows)
    assert whole == cut != shorter
    np.testing.assert_allclose(
        portable_predictions(tmp_path / "work/model", tmp_path / "onnx", rows)[:, 0], [cut, cut, shorter], atol=1e-6
    )

    evaluate(spark, job)
    write_report(spark, job)
    for file in (file for folder in ("work", "onnx") for file in (tmp_path / folder).rglob("*") if file.is_file()):
        content = (
            str(pq.ParquetFile(file).read().to_pydict()) if file.suffix == ".parquet" else file.read_text("latin-1")
        )
        assert "mail.example" not in content, file


def test_words_in_several_spellings_are_named_unless_the_feature_merges_them(spark, tmp_path, caplog):
    words = ["Oslo", "oslo ", "Bergen"] * 20
    columns = {"city": words, "merged": words, "code": ["aBc", "AbC"] * 30, "grade": ["a", "A"] * 30}
    pq.write_table(pa.table(columns | {"id": range(60), "y": [0, 1] * 30}), path := tmp_path / "rows.parquet")
    features = [
        {"columns": ["city", "code", "grade"], "buckets": 9},
        {"columns": "merged", "buckets": 9, "normalize": True},
    ]
    encode(
        spark, Job.of(workdir=str(tmp_path / "w"), input={"path": str(path)}, label={"column": "y"}, features=features)
    )
    assert re.findall(r"Column '(\w+)' has words that differ", caplog.text) == ["city"]
