"""`init`, then `run`, with no edit between them."""

import json
from pathlib import Path

import pytest

import sparkwide
from tests.advise.support import command, write_orders

pytestmark = pytest.mark.integration


@pytest.fixture
def init_and_run(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def both(path, label):
        job_file = f"{Path(path).stem}.toml"
        said = command("init", path, "--label", label, "-o", job_file)
        result = sparkwide.run(sparkwide.load_job(job_file), spark=spark)
        rows = json.loads(Path(result.workdir, "encoded", "manifest.json").read_text())["rows"]
        assert spark.read.parquet(f"{result.workdir}/predictions").count() == rows["test"]
        return said, rows["train"] + rows["valid"] + rows["test"], result.metrics["test"]

    return both


def test_adult(init_and_run, data):
    said, rows, test = init_and_run(data / "adult" / "adult.data", "income")
    assert "'income' is taken to be column 15" in said
    assert rows == 32_561
    assert test["auc"] >= 0.90


def test_avazu(init_and_run, data):
    said, rows, test = init_and_run(data / "avazu" / "clicks.csv", "click")
    assert "'id', a row id" in said
    assert "'hour', constant" in said
    assert rows == 9_999
    assert test["logloss"] < test["baseline_logloss"]


def test_bike(init_and_run, data):
    said, rows, test = init_and_run(data / "bike" / "hour.csv", "cnt")
    assert "warning: 'casual' gives the label away" in said
    assert "warning: 'registered' gives the label away" in said
    assert rows == 17_379
    assert test["rmse"] < test["baseline_rmse"] / 2


def test_a_spreadsheet_export_is_as_good_as_the_clean_file(init_and_run, tmp_path):
    write_orders(tmp_path / "clean.csv", tmp_path / "März export.csv", rows=20_000)
    _, clean_rows, clean = init_and_run("clean.csv", "bought")
    _, export_rows, export = init_and_run("März export.csv", "Hat gekauft")
    assert clean_rows == export_rows == 20_000
    assert clean["auc"] > 0.8
    assert export["auc"] == pytest.approx(clean["auc"], abs=0.025)  # their test rows differ, as their texts do
