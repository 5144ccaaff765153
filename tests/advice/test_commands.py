"""`init` and `check` on Spark."""

import re

import pytest

from sparkwide import load_job
from sparkwide.advice import sampling
from sparkwide.config import Source
from sparkwide.errors import DataError, JobError
from tests.advice.support import command, write_orders


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_init_then_check(spark, tmp_path):
    export = tmp_path / "März export.csv"
    write_orders(export, rows=1000)
    said = command("init", export.name, "--label", "hat gekauft", "-o", "my job.toml")
    assert said.endswith("sparkwide run 'my job.toml'\n")
    assert load_job("my job.toml").input.keys == ("Best. Nr.",)

    shown = command("check", "my job.toml", "--set", "split.valid=0", "--set", "split.test=0")
    assert re.search(r"Art\.-Nr\. +onehot +62 ", shown)  # 60 items, missing and unknown
    assert "1,000 read, 1,000 train, 0 valid, 0 test, 0 dropped, 0 rejected" in shown
    assert not [path for path in (tmp_path / "work").rglob("*") if path.is_file()]

    export.write_bytes(export.read_bytes() + b"1001;007;Nord;teuer;0,1;No\r\n")
    with pytest.raises(DataError, match=r"März export\.csv, row 1001 .*'Preis in €'"):
        command("check", "my job.toml")


def test_the_sample_is_bounded_and_spans_sorted_rows(spark):
    rows = spark.range(400_000).selectExpr("id >= 300000", "map(1, 2)").toDF("${y}", "m")
    rows.createOrReplaceTempView("sorted_rows")
    sample = sampling.draw(spark, Source(table="sorted_rows"))
    assert sample.rows == 400_000
    assert len(sample.table) == pytest.approx(200_000, rel=0.03)
    assert sample.column("${y}").counts["true"] == pytest.approx(50_000, rel=0.05)
    assert sample.column("m").is_nested


def test_only_the_rows_that_where_selects_are_judged(spark, tmp_path):
    (tmp_path / "data.csv").write_text("month,y\n" + "".join(f"{row % 12 + 1},{row % 5}\n" for row in range(600)))
    sample = sampling.draw(spark, Source(path="data.csv", where="month > 9"))
    assert (sample.rows, dict(sample.column("month").counts)) == (150, {"10": 50, "11": 50, "12": 50})


def test_what_the_reader_asks_for_can_be_set(spark, tmp_path):
    (tmp_path / "data.csv").write_text("x;y\n" + "".join(f"1,{row:03};{row % 2}\n" for row in range(20)))
    with pytest.raises(DataError, match=r"Set input\.decimal .* --set input\.decimal="):
        command("init", "data.csv", "--label", "y")
    command("init", "data.csv", "--label", "y", "--set", "input.decimal=,")
    assert load_job("job.toml").input.decimal == ","


def test_a_table_with_no_row_id_and_many_bad_rows(spark, tmp_path):
    spark.range(1000).selectExpr("id % 7 AS x", "if(id < 300, NULL, id % 2) AS y").createOrReplaceTempView("gappy")
    (tmp_path / "job.toml").write_text("mine")
    said = command("init", "gappy", "--label", "y", "--force")
    assert said.endswith("sparkwide run job.toml --set input.max_bad_rows=600\n")
    assert load_job("job.toml").input.table == "gappy"
    assert load_job("job.toml").input.keys == ("x",)


def test_a_job_file_is_not_overwritten_unasked(tmp_path):
    (tmp_path / "job.toml").write_text("mine")
    with pytest.raises(JobError, match="--force"):
        command("init", "data.csv", "--label", "y")
    assert (tmp_path / "job.toml").read_text() == "mine"
