"""The example DAG, through real Airflow and real spark-submit."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from sparkwide import demo
from tests.airflow.support import REPOSITORY, Airflow

pytestmark = [pytest.mark.integration, pytest.mark.timeout(3000)]  # the first test waits for fifteen Spark applications

DAYS = ("2013-10-14", "2013-10-15")
TASKS = ("wait", "encode", "train", "evaluate", "promote", "score", "freshness")

READ_TABLE = """
import json, sys, tomllib
from pathlib import Path
from sparkwide.spark import session

job = tomllib.loads(Path(sys.argv[1]).read_text())
spark, table = session.start(job["spark"], Path("reader.log"), catalog=True, small=True), job["score"]["table"]
partitions = [row[0] for row in spark.sql(f"SHOW PARTITIONS {table}").collect()]
counts = spark.table(table).groupBy("dt", "model_id").count().orderBy("dt").collect()
print(json.dumps({"partitions": partitions, "counts": counts}))
"""


def read_table(folder):
    command = [sys.executable, "-c", READ_TABLE, REPOSITORY / "conf" / "flights-daily.toml"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def days(empty_database, tmp_path_factory):
    """Two days in a row, then the first again, and what they left."""
    airflow = Airflow(tmp_path_factory.mktemp("flights"), dags=REPOSITORY / "jobs")
    shutil.copy(empty_database, airflow.database)
    airflow.submit_through(
        "sh", Path(__file__).with_name("quick-submit.sh"), Path(sys.executable).with_name("spark-submit")
    )
    _, file = demo.prepare(airflow.folder / "work" / "flights")
    flights = pd.read_csv(file, dtype=str, keep_default_na=False).query("month == '10'")
    flights.to_csv(file, index=False)  # every stage reads the file, and a month is quicker than a year

    def read(day, name):
        return json.loads((airflow.folder / "work" / "flights-daily" / day / name).read_text())

    for day in DAYS:
        run = airflow.run("flights_daily", day)
        assert run.tasks == dict.fromkeys(TASKS, "success"), run.log
        assert run.tries == dict.fromkeys(TASKS, 1), run.log
    scored = [read(day, "score.json") for day in DAYS]
    models = [read(day, "train.json")["model_id"] for day in DAYS]
    again = airflow.run("flights_daily", DAYS[0])
    return SimpleNamespace(
        scored=[(score["model_id"], score["rows"]) for score in scored],
        again=again,
        read=read,
        flights=[int((flights.day == day).sum()) for day in ("14", "15", "16")],
        models=models,
        table=read_table(airflow.folder),
    )


def test_each_day_scores_the_next_days_flights_into_its_own_partition(days):
    assert days.table["partitions"] == [f"dt={day}" for day in DAYS]
    assert days.scored == list(zip(days.models, days.flights[1:], strict=True))


def test_the_first_day_starts_cold_and_the_others_from_the_day_before(days):
    assert [days.read(day, "train.json")["init_from"] for day in DAYS] == [None, days.models[0]]


def test_a_day_learns_the_rows_that_the_day_before_held_out(days):
    first, second = (days.read(day, "encoded/manifest.json") for day in DAYS)
    held_out = first["rows"]["valid"] + first["rows"]["test"]
    assert second["carried_over"] == held_out > 0
    assert second["rows"]["read"] == days.flights[1] + held_out


def test_running_day_one_again_is_refused_once_and_scored_by_its_own_model(days):
    run = days.again

    assert run.state == "success", run.log
    assert run.tasks == dict.fromkeys(TASKS, "success") | {"promote": "skipped"}
    assert run.tries["promote"] == 1
    assert "encode: up to date" in run.log
    assert "train: up to date" in run.log
    (reason,) = days.read(DAYS[0], "verdict.json")["reasons"]
    assert "a backfill never displaces a newer model" in reason
    assert days.table["counts"] == [list(row) for row in zip(DAYS, days.models, days.flights[1:], strict=True)]
