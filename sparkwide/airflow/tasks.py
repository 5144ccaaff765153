"""Defines the DAG's operators. None has a templated field, so their arguments are never rendered as Jinja."""

import json
from datetime import date
from pathlib import Path
from typing import Any

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.providers.common.compat.sdk import AirflowException, AirflowFailException, AirflowSkipException
from airflow.sdk import BaseSensorOperator, Context
from upath import UPath

from sparkwide.airflow.days import DailyJob
from sparkwide.airflow.storage import stored_at


def day_of(context: Context) -> date:
    if (moment := context.get("logical_date")) is None:
        raise AirflowFailException("This run has no logical date, and so no day to train on. Trigger it with one.")
    return moment.astimezone(context["dag"].timezone).date()


class DataSensor(BaseSensorOperator):
    """Waits for a file that marks the day's data as complete."""

    def __init__(self, *, job: DailyJob, marker: str, storage_conn_id: str | None = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.job, self.marker, self.storage_conn_id = job, marker, storage_conn_id

    def poke(self, context: Context) -> bool:
        marker = self.job.filled(self.marker, day_of(context))
        self.log.info("Looking for %s", marker)
        return stored_at(marker, self.storage_conn_id).exists()


class StageOperator(SparkSubmitOperator):
    """Submits one stage of the day's job."""

    template_fields = ()

    def __init__(self, *, job: DailyJob, stage: str, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.job, self.stage = job, stage
        self.files: str = ",".join(filter(None, [self.files, job.file.as_uri()]))

    def execute(self, context: Context) -> None:
        # The first day is found from earlier runs, since the day of start_date may have failed or never run.
        first = context["ti"].get_previous_dagrun(state="success") is None
        self.application_args = [self.stage, *self.job.arguments(day_of(context), first=first)]
        super().execute(context)


class PromoteOperator(StageOperator):
    """Submits the promote stage, and ends as skipped if the gate keeps the live model.

    It reads the outcome from verdict.json, because Spark's cluster mode loses the exit status.
    """

    def __init__(self, *, storage_conn_id: str | None = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.storage_conn_id = storage_conn_id

    def execute(self, context: Context) -> None:
        file = stored_at(self.job.on(day_of(context)).workdir, self.storage_conn_id) / "verdict.json"
        if _refusal(file):
            file.unlink()  # Otherwise a driver that never started would seem to have refused the model.
        try:
            super().execute(context)
        except Exception:
            if not _refusal(file):
                raise
        if refusal := _refusal(file):
            # With no live model the day must fail. A success would end the cold starts, and leave later days no
            # model to start from.
            if json.loads(file.read_bytes())["live"] is None:
                raise AirflowFailException(f"{refusal}. No other model is live, so the day cannot be scored.")
            self.log.warning("%s", refusal)
            raise AirflowSkipException(refusal)
        if not file.exists():
            raise AirflowException(
                f"promote left no {file}. See the driver's log, and check that Airflow can read the workdir."
            )


def _refusal(file: Path | UPath) -> str | None:
    try:
        verdict = json.loads(file.read_bytes())
    except FileNotFoundError:
        return None
    return None if verdict["promoted"] else f"Model {verdict['candidate']} is refused: {'; '.join(verdict['reasons'])}"
