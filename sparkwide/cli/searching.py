"""Defines the commands that help to choose among models: `tune` and `compare`."""

from typing import Annotated

import typer

from sparkwide.cli.options import JobFile, Settings, Variables, job_from, on_spark, settings_from
from sparkwide.errors import JobError


def tune(
    path: JobFile,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="BEST.toml", help="The job file to write, with the best settings.")
    ],
    trials: Annotated[
        int | None,
        typer.Option(min=1, help="Stop after this many trials, counting those from earlier runs of the search."),
    ] = None,
    minutes: Annotated[float | None, typer.Option(help="Start no new trial after this many minutes.")] = None,
    settings: Settings = None,
    variables: Variables = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite the output even if tune did not write it.")] = False,
) -> None:
    """Search for better settings of the model and its training, and write the best job file."""
    import tomlkit

    from sparkwide.advice.choosing import completed
    from sparkwide.config.loading import assign, decoded, with_settings
    from sparkwide.dataset.stage import encode
    from sparkwide.job_file import content_of
    from sparkwide.storage.location import Location
    from sparkwide.storage.workdir import Workdir
    from sparkwide.tuning import stage

    job = job_from(path, settings, variables)
    if trials or minutes is not None:
        job = with_settings(job, {"tune.trials": trials, "tune.minutes": minutes})
    stage.check_space(job)
    target, written = Location.of(output), Workdir.of(job.workdir).tuning / "written.toml"
    document = tomlkit.parse(decoded(content_of(path)))

    def check_target() -> None:
        if target.is_folder() or (
            target.exists() and not force and not (written.exists() and written.read_bytes() == target.read_bytes())
        ):
            raise JobError(f"{output} exists. Choose another name with -o, or overwrite a job file with --force.")

    check_target()
    with on_spark(job, "encode", "tune") as spark:
        encode(spark, job := completed(spark, job))
        study = stage.tune(spark, job)
    best = study.best or study.trials[0]
    for key, value in (settings_from(settings) | best.settings).items():
        assign(document, key, value)
    check_target()
    for file in (target, written):
        file.write_bytes(tomlkit.dumps(document).encode())
    print(f"\nThe job as it stands {stage.outcome_of(study.trials[0])}.")
    print(f"Of {len(study.trials)} trials, number {best.number} {stage.outcome_of(best)}:")
    print("".join(f"  {key} = {value}\n" for key, value in best.settings.items()) + f"Wrote {output}.")


def compare(
    workdirs: Annotated[list[str], typer.Argument(metavar="WORKDIR WORKDIR...", show_default=False)],
) -> None:
    """Show how runs differ in their settings, and measure each against the first on the same held-out rows."""
    if len(workdirs) < 2:
        raise JobError("compare takes two workdirs or more.")
    from sparkwide.cli import summary
    from sparkwide.models.bundle import Bundle
    from sparkwide.registry import runs
    from sparkwide.storage.workdir import Workdir

    bundles = [Bundle.open(workdir.model).as_judged(workdir) for workdir in map(Workdir.of, workdirs)]
    summary.show_differences(workdirs, runs.differing_settings(bundles))
    job = bundles[0].manifest.data.recipe.job.model_copy(update={"workdir": workdirs[0]})
    with on_spark(job) as spark:
        for workdir, bundle in zip(workdirs[1:], bundles[1:], strict=True):
            summary.show_comparison((workdirs[0], workdir), *runs.measured_together(spark, bundles[0], bundle))
