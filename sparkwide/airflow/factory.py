"""Builds the Airflow DAG that runs a job every day."""

import os
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any, Literal

from airflow.providers.common.compat.sdk import TriggerRule, timezone
from airflow.sdk import DAG, BaseOperator, chain

from sparkwide.airflow.days import DailyJob, input_places, live_pointer
from sparkwide.airflow.tasks import FreshnessOperator, PromoteOperator, StageOperator
from sparkwide.airflow.waiting import FilesSensor, MarkerSensor, RowsSensor
from sparkwide.errors import JobError, suggestion

try:
    from airflow.sdk import CronDataIntervalTimetable
except ImportError:  # Airflow before 3.2 has it in another module.
    from airflow.timetables.interval import CronDataIntervalTimetable

_STAGES = ("encode", "train", "evaluate", "promote", "score")
_APPLICATION = str(Path(__file__).parents[1] / "submit" / "main.py")
_BETWEEN_COUNTS = timedelta(minutes=10)  # Each count is a Spark application.
_DEFAULT_ARGS = {
    "retries": 2,
    "durable": False,  # Otherwise the operator demands the ResourceManager's address in YARN's cluster mode.
}


def daily_dag(
    job_file: str | os.PathLike[str],
    *,
    dag_id: str,
    start_date: datetime,
    wait_for: str | BaseOperator | Literal[False] | None = None,
    wait_timeout: timedelta = timedelta(hours=12),
    offsets: Mapping[str, int] = {},
    variables: Mapping[str, str] = {},
    warm_start: bool = True,
    spark: Mapping[str, object] = {},
    stage_spark: Mapping[str, Mapping[str, object]] = {},
    application: str = _APPLICATION,
    default_args: Mapping[str, Any] = {},
    **dag_arguments: Any,
) -> DAG:
    """Returns a DAG that encodes, trains, evaluates, promotes and scores a job for each day, once that day is over.

    A run fails at its end if the live model is three days older than the run's day.

    Raises `JobError` if the job file or the arguments hold a mistake.

    Args:
        job_file: The path of a local job file, which is shipped to the Spark driver. It needs a `[promote]` section,
            and a `workdir` that differs for each `${date}`.
        dag_id: The DAG's name.
        start_date: The first day to run. Its time zone decides when days begin.
        wait_for: A path or URI that exists once the day's data is complete, such as
            `s3a://logs/dt=${date}/_SUCCESS`, or a sensor of your own. By default the DAG waits for the files or the
            rows of the job's `[input]`. With `False` it does not wait.
        wait_timeout: How long to wait before the day fails or, if a table still has no rows for it, counts as empty.
        offsets: Date variables to offer besides `date` and `yesterday`, each as a number of days after `date`,
            such as `{"week_ago": -7}`.
        variables: Variables of the job file that have the same value every day.
        warm_start: Whether each day continues from the live model.
        spark: Spark settings for every stage. Settings for GPUs are passed only to the `train` stage.
        stage_spark: Spark settings by stage name, which replace or add to those in `spark`.
        application: The path at which the driver finds `sparkwide/submit/main.py`. The default is the file in this
            installation.
        default_args: Arguments for every task, such as `retries`, `storage_conn_id`, or those of `SparkSubmitOperator`.
        dag_arguments: Further keyword arguments, which are passed to Airflow's `DAG`.
    """
    start = timezone.coerce_datetime(start_date)
    job = DailyJob(Path(job_file).absolute(), {"yesterday": -1, **offsets}, dict(variables), warm_start)
    stages = _stages_of(job, start.date())
    if unknown := [stage for stage in stage_spark if stage not in stages]:
        raise JobError(f"stage_spark: the job has no stage {unknown[0]!r}. {suggestion(unknown[0], stages)}")
    in_order = {
        # Airflow's plain "@daily" would date a run by the day that has only just begun.
        "schedule": CronDataIntervalTimetable("@daily", start.tzinfo),
        "catchup": True,
        "max_active_runs": 1,
    }
    dag = DAG(dag_id, start_date=start, default_args={**_DEFAULT_ARGS, **default_args}, **in_order | dag_arguments)

    def submitting(task_id: str, command: str, settings_of: str) -> dict[str, Any]:
        conf = {**_spark_for(settings_of, spark), **stage_spark.get(settings_of, {})}
        shared = {"dag": dag, "job": job, "application": application}
        return shared | {"task_id": task_id, "name": f"{dag_id}-{command}", "stage": command, "conf": conf}

    tasks = {
        stage: (PromoteOperator if stage == "promote" else StageOperator)(**submitting(stage, stage, stage))
        for stage in stages
    }
    chain(*tasks.values())
    if score := tasks.get("score"):
        # A refusal skips promote, and scoring goes on. A day that is skipped as a whole is not scored.
        score.trigger_rule = TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS
        tasks["evaluate"] >> score
    # It runs after a skip too. After a failure it does not, since its success would turn the run green.
    tasks[stages[-1]] >> FreshnessOperator(dag=dag, task_id="freshness", job=job, trigger_rule=TriggerRule.NONE_FAILED)

    waiting: dict[str, Any] = {"mode": "reschedule", "timeout": wait_timeout}
    if isinstance(wait_for, str):
        job.filled(wait_for, start.date())  # This reports a mistyped variable when the DAG is parsed.
        wait_for = MarkerSensor(dag=dag, task_id="wait", job=job, marker=wait_for, **waiting)
    elif wait_for is None and _has_files_of_its_own(job, start.date()):
        wait_for = FilesSensor(dag=dag, task_id="wait", job=job, **waiting)
    elif wait_for is None:
        interval = default_args.get("poke_interval", _BETWEEN_COUNTS)
        wait_for = RowsSensor(**submitting("wait", "count", "encode"), **waiting, poke_interval=interval)
    if wait_for is not False:
        wait_for >> tasks["encode"]
    return dag


def _stages_of(daily: DailyJob, day: date) -> tuple[str, ...]:
    """Returns the job's stages. It reads and checks the job, so that a mistake shows when the DAG is parsed."""
    job = daily.on(day)
    live_pointer(job)
    if job.workdir == daily.on(day + timedelta(days=1)).workdir:
        raise JobError(f"workdir is {job.workdir} every day, so one day would overwrite another. Put ${{date}} in it.")
    if gpus := [key for key in job.spark if _is_for_gpus(key)]:
        raise JobError(f"{gpus[0]} in the job file would hold GPUs in every stage. Give it to daily_dag, in spark.")
    return tuple(stage for stage in _STAGES if stage != "score" or job.score)


def _has_files_of_its_own(daily: DailyJob, day: date) -> bool:
    """Returns whether the date chooses the input's files. Otherwise only the rows tell whether a day has come."""
    return input_places(daily.on(day)) != input_places(daily.on(day + timedelta(days=1)))


def _spark_for(stage: str, shared: Mapping[str, object]) -> dict[str, object]:
    # Airflow does the retrying. YARN's retries would run a refused promotion again.
    settings = {"spark.yarn.maxAppAttempts": 1, **shared}
    if stage == "train":
        return settings
    return {key: value for key, value in settings.items() if not _is_for_gpus(key)}


def _is_for_gpus(key: str) -> bool:
    return ".resource.gpu." in key
