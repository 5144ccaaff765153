"""`init`, then `run`, with no edit between them."""

import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

from tests.advice.support import command, write_orders

pytestmark = pytest.mark.integration


@pytest.fixture
def init_and_run(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def both(path, label):
        said = command("init", path, "--label", label)
        shown = command("run", "job.toml")
        rows = json.loads(Path("work/job/encoded/manifest.json").read_text())["rows"]
        test = json.loads(Path("work/job/metrics.json").read_text())["test"]
        assert len(pq.read_table("work/job/predictions")) == rows["test"]
        assert f"{test.get('auc') or test['rmse']:.4f}" in shown
        return said, rows["train"] + rows["valid"] + rows["test"], test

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


def test_a_spreadsheet_export_comes_as_near_the_truth_as_a_clean_file_could(init_and_run, tmp_path):
    bought, truth = write_orders(tmp_path / "März export.csv", rows=20_000)
    _, rows, test = init_and_run("März export.csv", "Hat gekauft")
    assert rows == 20_000
    tested = pq.read_table("work/job/predictions")["Best. Nr."].cast("int64").to_numpy() - 1
    assert test["auc"] == pytest.approx(roc_auc_score(bought[tested], truth[tested]), abs=0.015)
