"""Holds the arguments that commands share, and turns them into a job and a Spark session."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sparkwide.errors import JobError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from sparkwide.config import Job

JobFile = Annotated[str, typer.Argument(metavar="JOB.toml", help="The job file's path or URI.", show_default=False)]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="a.b=VALUE", help="Set a key of the job file to a TOML value or to plain text."),
]
Variables = Annotated[
    list[str] | None, typer.Option("--var", metavar="name=text", help="Replace ${name} in the job file with this text.")
]
LivePointer = Annotated[
    str,
    typer.Argument(
        metavar="LIVE", help="The live pointer: the folder that a job names in promote.to.", show_default=False
    ),
]
Force = Annotated[bool, typer.Option("--force", help="Redo the work even if nothing has changed.")]


def job_from(path: str, settings: list[str] | None, variables: list[str] | None) -> "Job":
    from sparkwide.job_file import load_job

    return load_job(path, settings_from(settings), _pairs("--var", variables))


def encoded_job_from(path: str, settings: list[str] | None, variables: list[str] | None) -> "Job":
    """Returns the job for a stage that follows `encode`, with any features that were chosen then."""
    job = job_from(path, settings, variables)
    from sparkwide.advice.choosing import remembered

    return remembered(job)


def settings_from(settings: list[str] | None) -> dict[str, Any]:
    from sparkwide.config.loading import parse_value

    return {key: parse_value(text) for key, text in _pairs("--set", settings).items()}


@contextmanager
def on_spark(job: "Job", *stages: str) -> Iterator["SparkSession"]:
    """Yields a Spark session for the job and shows its log. If `stages` are given, it claims the workdir for them."""
    from sparkwide.cli.terminal import showing
    from sparkwide.pipeline import running, spark_for

    with showing(), running(job, *stages) if stages else spark_for(job) as spark:
        yield spark


def _pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    pairs = {}
    for item in given or ():
        name, equals, value = item.partition("=")
        if not (equals and name.strip()):
            raise JobError(f"{flag} takes name=value, not {item!r}.")
        pairs[name.strip()] = value
    return pairs
