"""Defines the commands that help to write a job: `init` and `check`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from sparkwide.cli.options import JobFile, Settings, Variables, job_from, on_spark, settings_from
from sparkwide.errors import DataError, JobError

if TYPE_CHECKING:
    from sparkwide.config import Job

_TABLE = re.compile(r"(\w+|`[^`]+`)(\.(\w+|`[^`]+`)){0,2}")
_FILE_ENDING = re.compile(r"\.(csv|tsv|txt|gz|parquet|orc|jsonl?|ndjson|libsvm|libfm|svm|tfrecords?)$", re.IGNORECASE)


def init(
    data: Annotated[
        str, typer.Argument(metavar="DATA", help="The file, folder, glob, URI or table to read.", show_default=False)
    ],
    label: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The column to predict, by name or by position (3, first or last)."),
    ] = None,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="JOB.toml", help="The job file to write.")
    ] = "job.toml",
    columns: Annotated[
        str | None, typer.Option(metavar="a,b,c", help="The column names, for a file with no header.")
    ] = None,
    task: Annotated[
        Literal["binary", "regression", "multiclass", "ranking", "retrieval"] | None,
        typer.Option(help="The kind of prediction. By default it is inferred from the label's values."),
    ] = None,
    positive: Annotated[
        list[str] | None,
        typer.Option(metavar="VALUE", help="A label value that means yes. Repeat the option for several."),
    ] = None,
    exclude: Annotated[
        str | None, typer.Option(metavar="a,b", help="Columns to keep out of the features, such as other outcomes.")
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="For ranking, the column that says which rows make one list.")
    ] = None,
    user: Annotated[str | None, typer.Option(metavar="COLUMN", help="For retrieval, who each event is of.")] = None,
    item: Annotated[str | None, typer.Option(metavar="COLUMN", help="For retrieval, what each event is of.")] = None,
    time: Annotated[str | None, typer.Option(metavar="COLUMN", help="For retrieval, when each event was.")] = None,
    items: Annotated[
        str | None, typer.Option(metavar="DATA", help="For retrieval, a file or table with a row for each item.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="input.KEY=VALUE", help="Set a key of [input], which says how the data is read."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite the job file if it exists.")] = False,
) -> None:
    """Look at the data, and write a job file for it."""
    from sparkwide.config import Job
    from sparkwide.config.loading import parse_job
    from sparkwide.storage.location import Location

    target = Location.of(output)
    if target.is_folder() or (target.exists() and not force):
        raise JobError(f"{output} exists. Choose another name with -o, or overwrite a job file with --force.")
    workdir = f"work/{PurePosixPath(target.name).stem}"
    source = _source(data, columns, settings)
    if task == "retrieval":
        if label or positive or exclude or group or not (user and item and time):
            raise JobError("--task retrieval takes --user, --item and --time, and no --label, --exclude or --group.")
        outline = Job.of(
            workdir=workdir,
            input=source,
            history={"user": user, "item": item, "time": time},
            label={"task": task},
            join=[_source(items, None, None) | {"on": item}] if items else [],
        )
        return _init_retrieval(outline, output)
    if not label or user or item or time or items:
        raise JobError("Name the column to predict with --label. --user, --item, --time and --items are for retrieval.")
    outline = Job.of(workdir=workdir, input=source, label={"column": label})

    from sparkwide.advice.job_text import job_text
    from sparkwide.advice.proposal import Wishes, propose
    from sparkwide.advice.sampling import draw, located
    from sparkwide.advice.stray_lines import StrayLine
    from sparkwide.cli import summary
    from sparkwide.encodings.resolve import find_column

    with _offering_set(), on_spark(outline) as spark:
        try:
            sample = (drawing := partial(draw, spark, outline.input))()
            excluded = [find_column(name, sample.table.column_names, "--exclude") for name in _names(exclude)]
            proposal = propose(sample, outline.input, label, Wishes(task, positive or (), group, excluded), drawing)
        except StrayLine as row:
            raise located(spark, outline.input, row) from None
    content = job_text(proposal, workdir).encode()
    parse_job(content, output)
    target.write_bytes(content)
    return summary.show_proposal(proposal, output)


def _init_retrieval(outline: "Job", output: str) -> None:
    from sparkwide.advice.retrieval import propose_retrieval
    from sparkwide.advice.sampling import draw
    from sparkwide.cli import summary
    from sparkwide.config.loading import parse_job
    from sparkwide.storage.location import Location

    assert outline.history
    with _offering_set(), on_spark(outline) as spark:
        items = next(((draw(spark, side), side) for side in outline.join), None)
        proposal = propose_retrieval(
            draw(spark, outline.input, outline.history.user), outline.input, outline.history, items
        )
    parse_job(content := proposal.text(outline.workdir).encode(), output)
    Location.of(output).write_bytes(content)
    summary.show_retrieval_proposal(proposal, output)


def check(path: JobFile, settings: Settings = None, variables: Variables = None) -> None:
    """Test a job against its data without training, and show its features, splits and memory."""
    job = job_from(path, settings, variables)
    from sparkwide.cli import summary
    from sparkwide.cli.rehearsal import rehearse

    with on_spark(job) as spark:
        summary.show_rehearsal(rehearse(spark, job))


def _names(listed: str | None) -> list[str]:
    return [name.strip() for name in listed.split(",")] if listed else []


def _source(data: str, columns: str | None, settings: list[str] | None) -> dict[str, Any]:
    from sparkwide.storage.location import Location

    is_table = _TABLE.fullmatch(data) and not _FILE_ENDING.search(data) and not Location.of(data).exists()
    source: dict[str, Any] = {"table" if is_table else "path": data}
    if columns:
        source["columns"] = _names(columns)
    for key, value in settings_from(settings).items():
        if not re.fullmatch(r"input\.\w+", key) or key in ("input.path", "input.table"):
            raise JobError(f"init takes --set input.KEY=VALUE for how to read DATA, not {key}. Put it in the job file.")
        source[key.removeprefix("input.")] = value
    return source


@contextmanager
def _offering_set() -> Iterator[None]:
    """Adds a hint about `--set` to errors that advise setting an `input` key, since `init` has no job file yet."""
    try:
        yield
    except DataError as error:
        if key := re.search(r"\b[Ss]et (input\.\w+)", str(error)):
            raise DataError(f"{error} With init, pass --set {key[1]}=VALUE.") from None
        raise
