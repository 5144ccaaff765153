"""How real Airflow runs the DAG when things go wrong, with a scripted spark-submit."""

import json
import shutil
import sys
from datetime import date, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from sparkwide.cli.options import job_from
from tests.airflow.support import Airflow

pytestmark = pytest.mark.integration

JINJA = "{{ 1 / 0 }} {% ${date}"
JOB = """
workdir = "file://${root}/work/${date}"
input.table = "clicks"
label.column = "click"
features = [{ columns = ["site"] }]
promote.to = "models/${note}"
score.table = "predictions"
"""
DAGS = f"""
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from airflow.providers.standard.sensors.python import PythonSensor
from sparkwide.airflow import daily_dag

folder = Path(__file__).parents[1]
shared = dict(
    job_file=folder / "job.toml",
    start_date=datetime(2026, 3, 1, tzinfo=ZoneInfo("Asia/Tokyo")),
    offsets={{"week_ago": -7}},
    variables={{"root": str(folder), "note": {JINJA!r}}},
    spark={{"spark.note": {JINJA!r}}},
    default_args={{"files": "extra.txt"}},
)
clicks = daily_dag(dag_id="clicks", wait_for="file://${{root}}/${{date}}.done", wait_timeout=timedelta(0), **shared)
holiday = PythonSensor(task_id="holiday", python_callable=lambda: False, timeout=0, soft_fail=True)
own_sensor = daily_dag(dag_id="own_sensor", wait_for=holiday, **shared)
impatient = shared | dict(wait_timeout=timedelta(0), default_args={{"poke_interval": 0}})
table = daily_dag(dag_id="table", **impatient)
files = daily_dag(dag_id="files", **impatient | dict(job_file=folder / "files.toml"))
"""
ACCEPTED = {"promoted": True, "candidate": "abc", "reasons": []}
REFUSED = {"promoted": False, "candidate": "abc", "live": "xyz", "reasons": ["it is worse"]}
EMPTY = {"promoted": False, "empty": True, "candidate": "", "live": None, "reasons": ["The day has no new rows."]}


@pytest.fixture(scope="module")
def airflow(empty_database, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripted")
    airflow = Airflow(folder, dags=folder / "dags")
    shutil.copy(empty_database, airflow.database)
    airflow.dags.mkdir()
    (folder / "job.toml").write_text(JOB)
    (folder / "files.toml").write_text(JOB.replace('input.table = "clicks"', 'input.path = "${root}/logs/${date}"'))
    (airflow.dags / "dags.py").write_text(DAGS)
    airflow.submit_through(sys.executable, Path(__file__).with_name("scripted_submit.py"))
    return airflow


def run_day(airflow, day, *, dag_id="clicks", has_data=True, left_over=None, live="", **steps):
    """`live` is the date of the live model, by default the day before. With None, no model has ever been live."""
    pointer = airflow.folder / "models" / JINJA
    (pointer / "journal").mkdir(parents=True, exist_ok=True)
    entry = {"as_of": live or str(date.fromisoformat(day) - timedelta(days=1))}
    (pointer / "live.json").write_text(json.dumps({"promotions": [entry]}))
    if live is None:
        (pointer / "live.json").unlink()
    workdir, plan = airflow.folder / "work" / day, airflow.folder / "plan.json"
    shutil.rmtree(workdir, ignore_errors=True)
    workdir.mkdir(parents=True)
    if has_data:
        (airflow.folder / f"{day}.done").touch()
    if left_over:
        (workdir / "verdict.json").write_text(json.dumps(left_over))
    plan.write_text(json.dumps({"workdir": str(workdir), "steps": steps, "calls": {}}))
    run = airflow.run(dag_id, f"{day}T00:00:00+09:00")
    return SimpleNamespace(**vars(run), calls=json.loads(plan.read_text())["calls"])


def values_of(flag, arguments):
    return [arguments[index + 1] for index, argument in enumerate(arguments) if argument == flag]


def job_of(arguments):
    """As the driver would read it."""
    (file,) = [argument for argument in arguments if argument.startswith("/") and argument.endswith(".toml")]
    return job_from(file, values_of("--set", arguments), values_of("--var", arguments))


@pytest.fixture(scope="module")
def days(airflow):
    return SimpleNamespace(
        failed=run_day(airflow, "2026-03-01", promote=[{"status": 1}] * 3),
        # Cluster mode may report success for a driver that exited with 3, or that crashed.
        refused=run_day(airflow, "2026-03-02", promote=[{"verdict": REFUSED, "status": 0}]),
        retried=run_day(
            airflow, "2026-03-03", left_over=REFUSED, promote=[{"status": 1}, {"status": 0}, {"verdict": ACCEPTED}]
        ),
    )


def test_a_stage_that_keeps_failing_fails_the_day(days):
    run = days.failed
    assert (run.state, run.tasks["promote"], run.tasks["score"]) == ("failed", "failed", "upstream_failed")
    assert (run.tries["promote"], run.tasks["freshness"]) == (3, "upstream_failed")


def test_a_refusal_is_read_from_the_verdict_and_scoring_goes_on(days):
    run = days.refused
    assert (run.state, run.tasks["promote"], run.tasks["score"]) == ("success", "skipped", "success")
    assert run.tries["promote"] == 1
    assert "Model abc is refused: it is worse" in run.log


def test_a_crash_is_retried_whatever_an_earlier_verdict_says(days):
    assert (days.retried.tasks["promote"], days.retried.tries["promote"]) == ("success", 3)


def test_a_cold_start_is_allowed_until_a_day_has_succeeded(days):
    runs = (days.failed, days.refused, days.retried)
    assert [job_of(run.calls["train"]).train.cold_start for run in runs] == [True, True, False]


def test_every_stage_gets_the_same_job_which_follows_the_live_pointer(days):
    job, *others = map(job_of, days.retried.calls.values())
    assert others == [job] * 4
    assert job.train.init_from == job.score.model == job.promote.to == f"models/{JINJA}"


def test_dates_are_in_the_dags_time_zone(days):
    variables = values_of("--var", days.retried.calls["encode"])
    assert {"date=2026-03-03", "yesterday=2026-03-02", "week_ago=2026-02-24"} <= set(variables)


def test_settings_are_not_templates_and_the_job_file_is_shipped(airflow, days):
    arguments = days.retried.calls["encode"]
    assert f"spark.note={JINJA}" in values_of("--conf", arguments)
    assert values_of("--files", arguments) == [f"extra.txt,{(airflow.folder / 'job.toml').as_uri()}"]


def test_a_refused_first_model_fails_its_day_at_once(airflow):
    run = run_day(airflow, "2026-03-06", promote=[{"verdict": REFUSED | {"live": None}, "status": 3}])
    assert (run.state, run.tasks["promote"], run.tries["promote"]) == ("failed", "failed", 1)
    assert "No other model is live" in run.log


def test_a_day_whose_data_never_comes_fails_without_spark(airflow):
    run = run_day(airflow, "2026-03-04", has_data=False)
    assert (run.state, run.tasks["wait"], run.tries["wait"], run.calls) == ("failed", "failed", 1, {})


def test_a_day_that_the_users_own_sensor_skips_is_not_scored(airflow):
    run = run_day(airflow, "2026-03-05", dag_id="own_sensor")
    assert run.tasks == dict.fromkeys(["holiday", "encode", "train", "evaluate", "promote", "score"], "skipped") | {
        "freshness": "success"
    }


def test_a_pointer_that_stands_still_for_three_days_fails_the_run_after_scoring(airflow):
    steps = {"count": [{"rows": 5}] * 2, "promote": [{"verdict": REFUSED}]}
    run = run_day(airflow, "2026-03-10", dag_id="table", live="2026-03-07", **steps)
    assert (run.state, run.tasks["score"], run.tasks["freshness"]) == ("failed", "success", "failed"), run.log
    assert run.tries["freshness"] == 1
    assert "it is as of 2026-03-07, and the runs have reached 2026-03-10" in " ".join(run.log.split())


def test_a_table_that_is_still_growing_is_not_read(airflow):
    run = run_day(airflow, "2026-03-11", dag_id="table", count=[{"rows": 5}, {"rows": 6}])
    assert (run.state, run.tasks["wait"], list(run.calls)) == ("failed", "failed", ["count"])


def test_a_table_that_gets_no_rows_has_an_empty_day_and_the_next_may_start_cold(airflow):
    run = run_day(airflow, "2026-03-01", dag_id="table", live=None, count=[{"rows": 0}], promote=[{"verdict": EMPTY}])
    assert (run.state, run.tasks["promote"], run.tasks["score"]) == ("success", "skipped", "success"), run.log
    run = run_day(
        airflow, "2026-03-02", dag_id="table", live=None, count=[{"rows": 5}] * 2, promote=[{"verdict": ACCEPTED}]
    )
    assert job_of(run.calls["train"]).train.cold_start


def test_a_day_of_files_that_never_becomes_whole_does_not_hold_up_the_next(airflow):
    for name in ("2026-03-20/part-0.csv", "2026-03-20/_temporary/0/part-1.csv", "2026-03-21/part-0.csv"):
        (airflow.folder / "logs" / name).parent.mkdir(parents=True, exist_ok=True)
        (airflow.folder / "logs" / name).write_text("site,click")
    run = run_day(airflow, "2026-03-20", dag_id="files")
    assert (run.state, run.tasks["wait"], run.calls) == ("failed", "failed", {})
    run = run_day(airflow, "2026-03-21", dag_id="files", live="2026-03-19", promote=[{"verdict": ACCEPTED}])
    assert run.state == "success", run.log
