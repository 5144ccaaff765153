"""What the factory builds and refuses, in Airflow's own environment."""

import pytest

from tests.airflow.support import REPOSITORY, Airflow
from tests.test_docs import blocks

pytestmark = pytest.mark.integration

JOB = """
workdir = "work/${date}"
input.table = "clicks"
label.column = "click"
features = [{ columns = ["site"] }]
promote.to = "live"
"""
MISTAKES = {
    "needs a [promote] section": (JOB.replace('promote.to = "live"', ""), {}),
    "workdir is work every day": (JOB.replace("/${date}", ""), {}),
    "would hold GPUs in every stage": (JOB + 'spark."spark.task.resource.gpu.amount" = 1', {}),
    "Did you mean 'train'?": (JOB, {"stage_spark": {"trian": {}}}),
    "wait_for uses ${dat}, which has no value": (JOB, {"wait_for": "logs/${dat}/_SUCCESS"}),
    "yesterday is a date that the DAG sets": (JOB, {"variables": {"yesterday": "x"}}),
    "date is always the run's own day": (JOB, {"offsets": {"date": -1}}),
}
WAITS = {
    'input.path = "logs/dt=${date}"': "FilesSensor",
    'input.path = ["logs/${yesterday}/*.csv", "logs/${date}/*.csv"]': "FilesSensor",
    'input.path = "logs/*/${date}.csv"': "RowsSensor",
    """input = { path = "logs", where = "dt = '${date}'" }""": "RowsSensor",
    'input = { path = "logs/${date}", format = "delta" }': "RowsSensor",
    'input.table = "clicks"': "RowsSensor",
}

# One script for all, since importing Airflow takes seconds.
SURVEY = f"""
import json, runpy, sys
import os
from datetime import date, datetime
from pathlib import Path

example = runpy.run_path(sys.argv[1])["dag"]
found = {{"modules": list(sys.modules)}}

try:
    from airflow.serialization.encoders import coerce_to_core_timetable
except ImportError:  # before Airflow 3.2, there is one kind
    coerce_to_core_timetable = lambda timetable: timetable
from airflow.timetables.base import TimeRestriction
from sparkwide import JobError
from sparkwide.airflow import daily_dag
from sparkwide.airflow.storage import stored_at

def build(job, **arguments):
    Path("job.toml").write_text(job)
    return daily_dag("job.toml", dag_id="clicks", start_date=datetime(2026, 3, 1), **arguments)

def error_of(job, arguments):
    try:
        build(job, **arguments)
    except JobError as error:
        return str(error)

def settings_of(dag):
    arguments = dag.get_task("train").job.arguments(date(2026, 3, 2), first=False)
    return [value for flag, value in zip(arguments, arguments[1:]) if flag == "--set"]

first = coerce_to_core_timetable(example.timetable).next_dagrun_info(
    last_automated_data_interval=None, restriction=TimeRestriction(example.start_date, None, example.catchup)
)
found["first_run"] = [str(first.logical_date.date()), str(first.run_after.date())]
found["in_order"] = [example.max_active_runs, example.get_task("wait").mode]
with_gpus = build(
    {JOB!r},
    spark={{"spark.task.resource.gpu.amount": 1, "spark.dynamicAllocation.enabled": "true", "spark.executor.cores": 4}},
    stage_spark={{"encode": {{"spark.executor.cores": 8}}}},
)
found["spark"] = {{task.task_id: task.conf for task in with_gpus.tasks if hasattr(task, "conf")}}
found["cold"] = settings_of(build({JOB!r}, warm_start=False))
found["own"] = settings_of(build({JOB!r} + 'train = {{ init_from = "other", learn_held_out = false }}'))
jobs = [{JOB!r}.replace('input.table = "clicks"', source) for source in {list(WAITS)!r}]
found["waits"] = [type(build(job).get_task("wait")).__name__ for job in jobs]
found["unwaiting"] = build({JOB!r}, wait_for=False).task_ids
found["errors"] = {{name: error_of(*mistake) for name, mistake in {MISTAKES!r}.items()}}
os.environ["AIRFLOW_CONN_HADOOP"] = "hdfs://trainer@namenode:9000"
found["hdfs"] = dict(stored_at("hdfs:///work", "hadoop").storage_options)
found["s3a"] = str(stored_at("s3a://bucket/work", None))
Path("clicks.toml").write_text({JOB!r})
found["manual"] = [task.task_id for task in runpy.run_path("manual.py")["dag"].topological_sort()]
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def found(empty_database, tmp_path_factory):
    airflow = Airflow(tmp_path_factory.mktemp("parsing"), dags=REPOSITORY / "jobs")
    (example,) = blocks(REPOSITORY / "docs" / "airflow.md", "python")
    (airflow.folder / "manual.py").write_text(example)
    return airflow.evaluate(SURVEY, str(airflow.dags / "dag.py"))


def test_the_dag_parses_without_spark_tensorflow_or_arrow(found):
    assert "sparkwide.airflow" in found["modules"]
    assert not {"pyspark", "tensorflow", "pyarrow"} & set(found["modules"])


def test_days_run_one_at_a_time_from_the_first_each_once_it_is_over(found):
    assert found["first_run"] == ["2013-10-14", "2013-10-15"]
    assert found["in_order"] == [1, "reschedule"]


@pytest.mark.parametrize(
    ("key", "encode", "train", "others"),
    [
        ("spark.task.resource.gpu.amount", None, 1, None),
        ("spark.dynamicAllocation.enabled", "true", "true", "true"),
        ("spark.executor.cores", 8, 4, 4),
    ],
)
def test_each_stage_gets_its_own_spark_settings(found, key, encode, train, others):
    values = {stage: settings.get(key) for stage, settings in found["spark"].items()}
    assert values == {"wait": encode, "encode": encode, "train": train, "evaluate": others, "promote": others}


def test_a_warm_start_can_be_turned_off_and_leaves_the_jobs_own_keys(found):
    assert found["cold"] == []
    assert found["own"] == ["train.cold_start=false"]


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_shows_when_the_dag_is_parsed(found, message):
    assert message in found["errors"][message]


def test_the_dag_waits_for_the_days_own_files_or_else_for_its_rows(found):
    assert found["waits"] == list(WAITS.values())
    assert "wait" not in found["unwaiting"]


def test_hdfs_is_reached_as_its_connection_says(found):
    assert found["hdfs"] == {"host": "namenode", "port": 9000, "user": "trainer"}


def test_hadoops_name_for_s3_is_translated(found):
    assert found["s3a"] == "s3://bucket/work"


def test_the_manuals_example_has_no_score_task_without_that_section(found):
    assert found["manual"] == ["wait", "encode", "train", "evaluate", "promote", "freshness"]
