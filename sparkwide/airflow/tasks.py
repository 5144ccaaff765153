"""Defines the DAG's operators. None has a templated field, so their arguments are never rendered as Jinja."""

import json
import shlex
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.providers.common.compat.sdk import AirflowException, AirflowFailException, AirflowSkipException
from airflow.sdk import BaseOperator, Context
from upath import UPath

from sparkwide.airflow.days import DailyJob, live_pointer
from sparkwide.airflow.pointer import LivePointer
from sparkwide.airflow.storage import stored_at
from sparkwide.storage.staleness import STALE_AFTER, staleness


def day_of(context: Context) -> date:
    if (moment := context.get("logical_date")) is None:
        raise AirflowFailException("This run has no logical date, and so no day to train on. Trigger it with one.")
    return moment.astimezone(context["dag"].timezone).date()


def _pointer(job: DailyJob, day: date, conn_id: str | None) -> LivePointer:
    return LivePointer(stored_at(live_pointer(job.on(day)), conn_id))


class StageOperator(SparkSubmitOperator):
    """Submits one stage of the day's job."""

    template_fields = ()

    def __init__(self, *, job: DailyJob, stage: str, storage_conn_id: str | None = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.job, self.stage, self.storage_conn_id = job, stage, storage_conn_id
        self.files: str = ",".join(filter(None, [self.files, job.file.as_uri()]))

    def execute(self, context: Context) -> None:
        self.submit(context)

    def submit(self, context: Context) -> None:
        day = day_of(context)
        # The day of start_date may have failed, been empty or never run, so a later day may be the first to train.
        first = context["ti"].get_previous_dagrun(state="success") is None
        first = first or _pointer(self.job, day, self.storage_conn_id).had_no_model_before(day)
        self.application_args = [self.stage, *self.job.arguments(day, first=first)]
        self._hook = None  # A hook follows only the first application that it submits.
        super().execute(context)


class PromoteOperator(StageOperator):
    """Submits the promote stage, and ends as skipped if the gate keeps the live model or the day is empty.

    It reads the outcome from verdict.json, because Spark's cluster mode loses the exit status.
    """

    def execute(self, context: Context) -> None:
        file = stored_at(self.job.on(day_of(context)).workdir, self.storage_conn_id) / "verdict.json"
        if _refusal(file):
            file.unlink()  # Otherwise a driver that never started would seem to have refused the model.
        try:
            self.submit(context)
        except Exception:
            if not _refusal(file):
                raise
        if refusal := _refusal(file):
            verdict = json.loads(file.read_bytes())
            if verdict["live"] is None and not verdict.get("empty"):
                raise AirflowFailException(f"{refusal}. No other model is live, so the day cannot be scored.")
            self.log.warning("%s", refusal)
            raise AirflowSkipException(refusal)
        if not file.exists():
            raise AirflowException(
                f"promote left no {file}. See the driver's log, and check that Airflow can read the workdir."
            )


class FreshnessOperator(BaseOperator):
    """Fails if the live model is too old for the run's day, so that a pointer that stands still is noticed."""

    def __init__(self, *, job: DailyJob, storage_conn_id: str | None = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.job, self.storage_conn_id = job, storage_conn_id

    def execute(self, context: Context) -> None:
        day, dag = day_of(context), context["dag"]
        pointer = _pointer(self.job, day, self.storage_conn_id)
        if live := pointer.live():
            alarm = staleness(live["as_of"], day)
        else:
            first = dag.start_date.astimezone(dag.timezone).date()
            is_overdue = day - first + timedelta(days=1) >= STALE_AFTER
            alarm = f"No model has gone live since the DAG began on {first}." if is_overdue else None
        if alarm:
            command = shlex.join(["sparkwide", "status", live_pointer(self.job.on(day))])
            raise AirflowFailException(f"{alarm} `{command}` shows what became of each day.")


def _refusal(file: Path | UPath) -> str | None:
    """Returns why the day's verdict promotes no model, or None if it promotes one or is absent."""
    try:
        verdict = json.loads(file.read_bytes())
    except FileNotFoundError:
        return None
    if verdict.get("empty"):
        return " ".join(verdict["reasons"])
    return None if verdict["promoted"] else f"Model {verdict['candidate']} is refused: {'; '.join(verdict['reasons'])}"
