"""How real Airflow runs the DAG when things go wrong, with a scripted spark-submit."""

import json
import shutil
import sys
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
"""
ACCEPTED = {"promoted": True, "candidate": "abc", "reasons": []}
REFUSED = {"promoted": False, "candidate": "abc", "live": "xyz", "reasons": ["it is worse"]}


@pytest.fixture(scope="module")
def airflow(empty_database, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripted")
    airflow = Airflow(folder, dags=folder / "dags")
    shutil.copy(empty_database, airflow.database)
    airflow.dags.mkdir()
    (folder / "job.toml").write_text(JOB)
    (airflow.dags / "dags.py").write_text(DAGS)
    airflow.submit_through(sys.executable, Path(__file__).with_name("scripted_submit.py"))
    return airflow


def run_day(airflow, day, *, dag_id="clicks", has_data=True, left_over=None, **steps):
    workdir, plan = airflow.folder / "work" / day, airflow.folder / "plan.json"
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
    assert run.tries["promote"] == 3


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
    assert job.train.learn_held_out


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
    assert run.tasks == dict.fromkeys(["holiday", "encode", "train", "evaluate", "promote", "score"], "skipped")
