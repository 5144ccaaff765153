"""Builds the DAG."""

import os
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

from airflow.providers.common.compat.sdk import TriggerRule, timezone
from airflow.sdk import DAG, BaseOperator, chain

from sparkwide.airflow.days import DailyJob, live_pointer
from sparkwide.airflow.tasks import DataSensor, PromoteOperator, StageOperator
from sparkwide.errors import JobError, suggestion

try:
    from airflow.sdk import CronDataIntervalTimetable
except ImportError:  # before Airflow 3.2
    from airflow.timetables.interval import CronDataIntervalTimetable

_STAGES = ("encode", "train", "evaluate", "promote", "score")
_APPLICATION = str(Path(__file__).parents[1] / "submit" / "main.py")
_DEFAULT_ARGS = {
    "retries": 2,
    "durable": False,  # on YARN in cluster mode, the operator would otherwise demand the ResourceManager's address
}


def daily_dag(
    job_file: str | os.PathLike[str],
    *,
    dag_id: str,
    start_date: datetime,
    wait_for: str | BaseOperator | None = None,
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
    """A DAG that encodes, trains, evaluates, promotes and scores each day, once that day is over.

    Args:
        job_file: A local file with a `[promote]` section. It is shipped to the driver.
        dag_id: The DAG's name.
        start_date: The first day. Its time zone decides when days begin.
        wait_for: A path or URI that exists once the day's data is whole, such as
            `s3a://logs/dt=${date}/_SUCCESS`; or a sensor of your own.
        wait_timeout: How long to wait for that path before the day fails.
        offsets: Variables for dates beside `date` and `yesterday`, in days from `date`: `{"week_ago": -7}`.
        variables: Variables that are the same every day.
        warm_start: Continue from the live model, and also learn the rows that its run held out.
        spark: Spark settings for every stage. Those for GPUs go to `train` alone.
        stage_spark: By stage, settings that replace or add to `spark`.
        application: Where the driver finds `sparkwide/submit/main.py`, if not in this installation.
        default_args: For every task: `retries`, `storage_conn_id`, or arguments of `SparkSubmitOperator`.
        dag_arguments: For Airflow's `DAG`.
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

    tasks = {
        stage: (PromoteOperator if stage == "promote" else StageOperator)(
            dag=dag,
            task_id=stage,
            name=f"{dag_id}-{stage}",
            job=job,
            stage=stage,
            application=application,
            conf={**_spark_for(stage, spark), **stage_spark.get(stage, {})},
        )
        for stage in stages
    }
    chain(*tasks.values())
    if score := tasks.get("score"):
        # A refusal skips promote, and scoring goes on. A day that is skipped as a whole is not scored.
        score.trigger_rule = TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS
        tasks["evaluate"] >> score
    if isinstance(wait_for, str):
        job.filled(wait_for, start.date())  # finds a mistyped variable now
        wait_for = DataSensor(
            dag=dag, task_id="wait", job=job, marker=wait_for, mode="reschedule", timeout=wait_timeout
        )
    if wait_for is not None:
        wait_for >> tasks["encode"]
    return dag


def _stages_of(daily: DailyJob, day: date) -> tuple[str, ...]:
    """Reads the job, so that a mistake in it shows when the DAG is parsed."""
    job = daily.on(day)
    live_pointer(job)
    if job.workdir == daily.on(day + timedelta(days=1)).workdir:
        raise JobError(f"workdir is {job.workdir} every day, so one day would overwrite another. Put ${{date}} in it.")
    if gpus := [key for key in job.spark if _is_for_gpus(key)]:
        raise JobError(f"{gpus[0]} in the job file would hold GPUs in every stage. Give it to daily_dag, in spark.")
    return tuple(stage for stage in _STAGES if stage != "score" or job.score)


def _spark_for(stage: str, shared: Mapping[str, object]) -> dict[str, object]:
    # Airflow does the retrying. YARN's own would run a refused promote again.
    settings = {"spark.yarn.maxAppAttempts": 1, **shared}
    if stage == "train":
        return settings | {"spark.dynamicAllocation.enabled": "false"}  # barrier tasks refuse it
    return {key: value for key, value in settings.items() if not _is_for_gpus(key)}


def _is_for_gpus(key: str) -> bool:
    return ".resource.gpu." in key
