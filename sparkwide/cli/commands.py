"""Builds the `sparkwide` application, and defines most of its commands."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sparkwide._version import __version__
from sparkwide.cli import advising, searching
from sparkwide.cli.options import Force, JobFile, LivePointer, Settings, Variables, encoded_job_from, job_from, on_spark
from sparkwide.errors import EmptyDay, PromotionRefused, SparkwideError

if TYPE_CHECKING:
    from sparkwide.evaluation.verdict import Verdict

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"sparkwide {__version__}")
        raise typer.Exit


@app.callback()
def sparkwide(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Wide and deep models on sparse features, from a Spark table to a Spark table."""


app.command()(advising.init)
app.command()(advising.check)


@app.command()
def run(
    path: JobFile,
    settings: Settings = None,
    variables: Variables = None,
    force: Force = False,
    promote: Annotated[
        bool,
        typer.Option(
            "--promote",
            help="Make the model live if it passes the promotion gate, then score with the live model. "
            "Exit with status 3 if the model is refused.",
        ),
    ] = False,
) -> None:
    """Encode, train, evaluate and, if the job has a [score] section, score."""
    job = job_from(path, settings, variables)
    from sparkwide import pipeline
    from sparkwide.advice.choosing import remembered
    from sparkwide.cli import summary
    from sparkwide.outputs import emptiness, lacks_scorer

    with on_spark(job, *pipeline.stages_of(job, promote)) as spark:
        result = pipeline.run(job, spark=spark, force=force, promote=promote)
        summary.show_metrics(result.metrics)
        if emptiness(job := remembered(job)):
            return
        if result.verdict and lacks_scorer(job, result.verdict):
            job = job.model_copy(update={"score": None})  # There are no predictions to show.
        summary.show_predictions(spark, job)
    summary.show_places(job)
    if result.verdict:
        _exit_if_refused(result.verdict)


@app.command()
def encode(path: JobFile, settings: Settings = None, variables: Variables = None, force: Force = False) -> None:
    """Read, split and encode the rows into Parquet."""
    job = job_from(path, settings, variables)
    from sparkwide.advice.choosing import completed
    from sparkwide.dataset import stage

    with on_spark(job, "encode") as spark:
        stage.encode(spark, completed(spark, job, force=force), force=force)


@app.command()
def train(path: JobFile, settings: Settings = None, variables: Variables = None, force: Force = False) -> None:
    """Train on the encoded rows, or resume, and write the model."""
    job = encoded_job_from(path, settings, variables)
    from sparkwide import pipeline
    from sparkwide.cli.terminal import showing
    from sparkwide.storage.claims import claim
    from sparkwide.training.cluster import stage

    with on_spark(job, "train") if stage.needs_spark(job) else showing() as spark, claim(job, "train"):
        pipeline.train(spark, job, force=force)


@app.command()
def evaluate(path: JobFile, settings: Settings = None, variables: Variables = None, force: Force = False) -> None:
    """Measure the model on the valid and test splits, and write the report."""
    job = encoded_job_from(path, settings, variables)
    from sparkwide.cli import summary
    from sparkwide.evaluation import stage
    from sparkwide.evaluation.report.stage import write_report
    from sparkwide.tracking import runs as tracking

    with on_spark(job, "evaluate") as spark:
        summary.show_metrics(stage.evaluate(spark, job, force=force).metrics)
        write_report(spark, job)
        tracking.log_run(job)


@app.command()
def score(path: JobFile, settings: Settings = None, variables: Variables = None, force: Force = False) -> None:
    """Write predictions to a table or to Parquet."""
    job = encoded_job_from(path, settings, variables)
    from sparkwide import pipeline
    from sparkwide.evaluation.report.stage import write_report

    with on_spark(job, "score") as spark:
        pipeline.score(spark, job, force=force)
        write_report(spark, job)


@app.command()
def promote(
    path: JobFile,
    settings: Settings = None,
    variables: Variables = None,
    force: Annotated[bool, typer.Option("--force", help="Promote the model even if it fails the gate.")] = False,
) -> None:
    """Make the model live if it passes the promotion gate. Exit with status 3 if it does not."""
    job = job_from(path, settings, variables)
    from sparkwide import pipeline
    from sparkwide.cli.terminal import showing

    with showing():
        _exit_if_refused(pipeline.promote(job, force=force))


def _exit_if_refused(verdict: "Verdict") -> None:
    if verdict.empty:
        raise EmptyDay(verdict.reasons[0])
    if not verdict.promoted:
        reasons = "".join(f"\n  - {reason}" for reason in verdict.reasons)
        outcome = f"{verdict.live} stays live" if verdict.live else "none is live (`promote --force` overrules that)"
        raise PromotionRefused(f"Model {verdict.candidate} is refused, and {outcome}:{reasons}")


@app.command()
def rollback(live: LivePointer) -> None:
    """Make the previously live model live again, and say which predictions to write again."""
    from sparkwide import pipeline
    from sparkwide.cli.terminal import showing
    from sparkwide.storage.location import Location
    from sparkwide.storage.pointer import Pointer

    with showing():
        model_id = pipeline.rollback(live)
    pointer = Pointer.find(Location.of(live))
    assert pointer
    print(f"Model {model_id} is live again, in place of {pointer.rolled_back[-1].model_id}.")


@app.command()
def status(
    live: LivePointer,
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Where to write the page. The default is LIVE/status.html."
        ),
    ] = None,
) -> None:
    """Show each day's rows, loss, calibration, drift and verdict. Exit with status 1 if the live model is stale."""
    from sparkwide.cli import summary
    from sparkwide.registry.status import Status
    from sparkwide.registry.status_page import write_page
    from sparkwide.storage.location import Location

    found = Status.of(Location.of(live))
    summary.show_status(found)
    page = Location.of(output) if output else found.root / "status.html"
    try:
        write_page(found, page)
        print(f"\nThe page with plots is {page}")
    except OSError as error:
        if output:
            raise
        print(f"\nThe page is not written: {error}. Name another file with --output.")
    if found.alarm:
        raise SparkwideError(found.alarm)


@app.command()
def count(path: JobFile, settings: Settings = None, variables: Variables = None) -> None:
    """Count the rows of [input] that its `where` keeps, and write the number to WORKDIR/count.json."""
    job = job_from(path, settings, variables)
    from sparkwide.sources.counting import count_rows
    from sparkwide.storage import ownership
    from sparkwide.storage.workdir import Workdir

    ownership.check(file := Workdir.of(job.workdir).count_json)
    with on_spark(job) as spark:
        rows = count_rows(spark, job.input, job.derive)
    file.write_json({"format_version": 1, "input_rows": rows})
    print(f"{rows:,} rows")


app.command()(searching.tune)
app.command()(searching.compare)


@app.command()
def export(
    bundle: Annotated[
        str, typer.Argument(metavar="BUNDLE", help="A trained model's folder, or a live pointer.", show_default=False)
    ],
    output: Annotated[str, typer.Option(metavar="DIR", help="The folder to write model.onnx and inputs.json into.")],
    to: Annotated[Literal["onnx"], typer.Option(help="The format to write.")] = "onnx",
) -> None:
    """Write a model that any ONNX runtime can serve."""
    from sparkwide.inference.portable import export_model
    from sparkwide.models.bundle import Bundle
    from sparkwide.storage.location import Location

    export_model(Bundle.open(Location.of(bundle)), folder := Location.of(output))
    print(f"Wrote {folder}. Its inputs.json says what a client passes.")


@app.command()
def convert(
    path: JobFile,
    to: Annotated[Literal["libsvm", "tfrecord", "hugectr"], typer.Option(help="The format to write.")],
    output: Annotated[
        str, typer.Option(metavar="DIR", help="The folder to write into. It gets a subfolder for each split.")
    ],
    settings: Settings = None,
    variables: Variables = None,
) -> None:
    """Encode, and write the rows in another trainer's format."""
    job = job_from(path, settings, variables)
    from sparkwide.advice.choosing import completed
    from sparkwide.dataset import conversion
    from sparkwide.outputs import check_outputs
    from sparkwide.storage.location import Location

    check_outputs(job, ["encode"], converted=Location.of(output))
    with on_spark(job, "encode") as spark:
        conversion.convert(spark, completed(spark, job), to, output)


@app.command()
def doctor(path: JobFile, settings: Settings = None, variables: Variables = None) -> None:
    """Test the cluster from its executors, with the job's workdir and [train] settings."""
    job = job_from(path, settings, variables)
    from sparkwide import diagnosis
    from sparkwide.cli.terminal import showing

    with showing():
        diagnosis.doctor(job)


@app.command()
def precompile() -> None:
    """Make local Spark start sooner, by storing its Java classes (200 MB) in this Python environment."""
    from sparkwide.cli import precompiling

    print(f"Wrote {precompiling.precompile()}. Run this again after you upgrade Java or Spark.")


@app.command()
def demo(settings: Settings = None, force: Force = False) -> None:
    """Predict which of 336,776 New York flights arrive late. The output goes to work/flights."""
    from sparkwide.demo import prepare

    job_file, flights = prepare()
    run(str(job_file), settings, [f"flights={flights}"], force)


@app.command()
def schema() -> None:
    """Print the job file's JSON Schema, for editors."""
    import json

    from sparkwide.config.reference import json_schema

    print(json.dumps(json_schema(), indent=2, ensure_ascii=False))
