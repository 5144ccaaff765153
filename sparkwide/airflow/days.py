"""Works out a job file's variables, settings and command-line arguments for a given day."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

from sparkwide.config import Job
from sparkwide.config.variables import fill
from sparkwide.errors import JobError
from sparkwide.job_file import load_job


@dataclass(frozen=True)
class DailyJob:
    """A job file that runs once a day, with the variables that the DAG fills into it."""

    file: Path
    offsets: Mapping[str, int]
    """For each date variable, the number of days by which it lies after `date`."""
    constants: Mapping[str, str]
    warm_start: bool

    def __post_init__(self) -> None:
        if "date" in self.offsets:
            raise JobError("offsets: date is always the run's own day. Choose another name.")
        if taken := sorted({"date", *self.offsets} & set(self.constants)):
            raise JobError(f"variables: {taken[0]} is a date that the DAG sets. Choose another name.")

    def variables(self, day: date) -> dict[str, str]:
        dates = {name: str(day + timedelta(days=days)) for name, days in {"date": 0, **self.offsets}.items()}
        return {**dates, **self.constants}

    def on(self, day: date) -> Job:
        return load_job(self.file, variables=self.variables(day))

    def filled(self, template: str, day: date) -> str:
        return fill(template, self.variables(day), ("wait_for",))

    def arguments(self, day: date, *, first: bool) -> list[str]:
        """Returns the command-line arguments for the day's stages.

        Every stage gets the same arguments, or one stage would find another's output stale.
        """
        arguments = [str(self.file)]
        for name, text in self.variables(day).items():
            arguments += ["--var", f"{name}={text}"]
        for key, value in self._settings(self.on(day), first).items():
            # JSON strings and booleans are valid TOML. `${` is escaped so that variables are not filled twice.
            arguments += ["--set", f"{key}={json.dumps(value, ensure_ascii=False).replace('${', '$${')}"]
        return arguments

    def _settings(self, job: Job, first: bool) -> dict[str, str | bool]:
        """Returns the settings that daily runs need, except for those that the job file already sets."""
        live = live_pointer(job)
        settings: dict[str, str | bool] = {}
        if self.warm_start:
            train: dict[str, str | bool] = {"init_from": live, "cold_start": first}
            settings = {f"train.{key}": value for key, value in train.items() if key not in job.train.model_fields_set}
        if job.score and not job.score.model:
            settings["score.model"] = live
        return settings


def input_places(job: Job) -> list[str]:
    """Returns the files and folders that hold the job's input. A glob counts as the folder before its wildcard."""
    return [re.sub(r"/?[^/]*[*?\[{].*", "", path, flags=re.DOTALL) for path in job.input.path if job.input.is_files]


def live_pointer(job: Job) -> str:
    if job.promote is None:
        raise JobError("A daily job needs a [promote] section. Add one, with `to` for the live pointer.")
    return job.promote.to
