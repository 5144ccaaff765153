"""Runs the stages in order on one Spark session, and holds the public `run`, `promote` and `rollback`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from sparkwide.advice.choosing import completed, remembered
from sparkwide.config import Job
from sparkwide.dataset.encoded import HELD_OUT
from sparkwide.dataset.parent import find_parent
from sparkwide.dataset.stage import encode
from sparkwide.encodings.encoder import Encoder
from sparkwide.errors import EmptyDay, JobError, NoRows, SparkwideError
from sparkwide.evaluation.report.stage import write_report
from sparkwide.evaluation.stage import evaluate
from sparkwide.evaluation.verdict import Verdict
from sparkwide.inference.model import Model
from sparkwide.inference.scoring import stage as scoring
from sparkwide.inference.scoring.choosing import pointer_of, standing_model
from sparkwide.models.bundle import Bundle
from sparkwide.models.planning import lay_out
from sparkwide.outputs import check_outputs, check_table, emptiness, lacks_scorer, scores_with_live, shared_folders
from sparkwide.progress import log
from sparkwide.registry import live as registry
from sparkwide.registry import rescoring
from sparkwide.registry import stage as promotion
from sparkwide.registry.journal import Journal
from sparkwide.sources import formats
from sparkwide.sources.source import rough_text_bytes
from sparkwide.spark import failures, interruption, session
from sparkwide.storage.claims import claim
from sparkwide.storage.location import Location
from sparkwide.storage.pointer import Pointer
from sparkwide.storage.workdir import Workdir
from sparkwide.tracking import runs as tracking
from sparkwide.training.cluster import preflight
from sparkwide.training.cluster import stage as training
from sparkwide.training.plan import check_continuation

_SMALL_BYTES = 40 << 20
_NO_ROWS = "There are no rows to score either, so the predictions are left as they were."


@dataclass(frozen=True)
class Result:
    """What `run` returns: the trained model, its metrics, its workdir and the gate's verdict."""

    model: Model
    """The model that this run trained, whether or not it was promoted.

    A day with no new rows trains none, so this is then the model that was live on that day, or else the parent.
    """
    metrics: dict[str, dict[str, Any]]
    """The metrics by split and name, as in metrics.json: `metrics["test"]["auc"]`.

    The dict is empty if the job holds no rows out, or the day has no new rows.
    """
    workdir: str
    """The path or URI of the folder that holds the run's output."""
    verdict: Verdict | None = None
    """The gate's decision, with `promoted` and any `reasons` for refusal, or None if no model was put to the gate."""


def run(
    job: Job,
    data: DataFrame | None = None,
    *,
    spark: SparkSession | None = None,
    force: bool = False,
    promote: bool = False,
) -> Result:
    """Encodes, trains, evaluates and, if `job` has a `score` section, scores. Returns a `Result`.

    `data` is a DataFrame to use instead of the rows of `job.input`. `force` redoes stages that are up to date.

    The run uses the session `spark`, or else that of `data`, or else the active one, and leaves it as it was. If there
    is no session, a local one is started and stopped.

    With `promote`, the model goes through the promotion gate before scoring, and whichever model is then live does the
    scoring. If the gate refuses the model and no other is live, nothing is scored. A refusal raises no error: see
    `Result.verdict`. `promote` cannot be combined with `data`, because the gate reads the rows again.

    A day with no new rows trains nothing, and the live model still scores `score.input`. If there is no earlier model
    to return either, a `SparkwideError` says so.
    """
    if promote and data is not None:
        raise JobError("The gate reads the rows again, so it cannot take a DataFrame. Save it, and name it in [input].")
    stages, given = stages_of(job, promote), spark or (data.sparkSession if data is not None else None)
    with running(job, *stages, spark=given) as spark:
        try:
            with claim(job, "encode"):
                job = completed(spark, job, data, force=force)
                encoded = encode(spark, job, data, force=force, vet=partial(refuse_early, spark, job, data=data))
        except EmptyDay as empty:
            return _run_empty_day(spark, job, data, empty, force=force, promote=promote)
        with claim(job, *stages[1:]):
            bundle = train(spark, job, force=force)
            held_out = encoded.rows("valid") or encoded.rows("test")
            metrics = evaluate(spark, job, force=force).metrics if held_out else {}
            job = _from_todays_parent(job) if promote else job
            verdict = promotion.promote(spark, job) if promote else None
            try:
                if job.score and verdict and lacks_scorer(job, verdict):
                    log.warning("Nothing is scored, since the gate refused the model and no other is live.")
                elif job.score:
                    scorer = _write_predictions(spark, _scoring_live(job) if promote else job, data, force=force)
                    if scorer != bundle.model_id:
                        _tell_of_other_scorer(job, scorer, bundle.model_id, promote)
            except Exception:  # The live pointer may have moved, and MLflow's alias must still follow it.
                tracking.log_run(job)
                raise
            write_report(spark, job)
            tracking.log_run(job, promoted=bool(verdict and verdict.promoted))
    return Result(Model(bundle), metrics, str(Workdir.of(job.workdir).root), verdict)


def _run_empty_day(
    spark: SparkSession, job: Job, data: DataFrame | None, empty: EmptyDay, *, force: bool, promote: bool
) -> Result:
    if promote:
        promotion.pass_over(job, empty)
    if (standing := standing_model(job)) is None:
        raise empty
    log.warning("%s", empty)
    if job.score and job.score.input:
        settings = job.score.model_copy(update={"model": job.score.model or str(standing.root)})
        try:
            _write_predictions(spark, job.model_copy(update={"score": settings}), data, force=force)
        except NoRows:
            log.info("score: %s", _NO_ROWS)
    return Result(Model(standing), {}, str(Workdir.of(job.workdir).root))


def train(spark: SparkSession | None, job: Job, *, force: bool = False) -> Bundle:
    """Runs the train stage, and first tells the job's live pointer of the day."""
    if job.promote and job.as_of:
        with _journaling():
            _journal_at(Location.of(job.promote.to)).note_start(job.as_of, str(Workdir.of(job.workdir).root))
    return training.train(spark, job, force=force)


def score(spark: SparkSession, job: Job, *, force: bool = False) -> None:
    """Runs the score stage. On a day with no new rows, it is no failure if there are none to score either."""
    try:
        _write_predictions(spark, job, None, force=force)
    except NoRows:
        if (empty := emptiness(job)) is None:
            raise
        raise EmptyDay(f"{empty} {_NO_ROWS}") from None


def _write_predictions(spark: SparkSession, job: Job, data: DataFrame | None, *, force: bool) -> str:
    """Scores, records that under the live pointer if the job has one, and returns the id of the model that scored."""
    assert job.score
    predictions = scoring.score(spark, job, data, force=force)
    named = Location.of(job.score.model) if job.score.model else None
    if root := named if named and Pointer.find(named) else pointer_of(job):
        is_repeatable = data is None or bool(job.score.input and not (job.history or job.aggregate))
        with _journaling():
            rescoring.remember(_journal_at(root), job, predictions, is_repeatable=is_repeatable)
    return predictions.model_id


def _journal_at(root: Location) -> Journal:
    registry.check_root(root)
    return Journal(root)


@contextmanager
def _journaling() -> Iterator[None]:
    try:
        yield
    except (OSError, JobError) as error:  # Only promotion must be able to write under the pointer.
        log.warning("`status` and `rollback` will not know of this run. %s", error)


def promote(job: Job, spark: SparkSession | None = None, force: bool = False) -> Verdict:
    """Makes the model in the job's workdir live at `job.promote.to` if it passes the gate, and returns the verdict.

    `force` promotes the model whatever the gate finds. The session is `spark`, or else the active one, or else a local
    one that is started and stopped. A refusal raises no error: see the verdict's `promoted` and `reasons`. On a
    day with no new rows, the verdict's `empty` is true.
    """
    job = remembered(job)
    with running(job, "promote", spark=spark) as spark:
        verdict = promotion.promote(spark, job, force=force)
        if not verdict.empty:
            write_report(spark, job)
            tracking.log_run(job, promoted=verdict.promoted)
    return verdict


def rollback(live: str | os.PathLike[str]) -> str:
    """Makes the previously live model live again, and returns its id. `live` is the path in a job's `promote.to`.

    It raises an error if MLflow's alias cannot be moved to that model. The next call then finishes this rollback, and
    does not go back another model.

    It logs a warning that names the predictions which the rolled-back model wrote, with commands that rescore them.
    """
    pointer = registry.roll_back(root := Location.of(live))
    if advice := rescoring.advice(root, pointer):
        log.warning("%s", advice)
    if pointer.alias_pending:
        tracking.follow(root, pointer)
        registry.finish_rollback(root, pointer)
    return pointer.live.model_id


def stages_of(job: Job, promote: bool) -> list[str]:
    return ["encode", "train", "evaluate", *["promote"] * promote, *["score"] * bool(job.score)]


@contextmanager
def running(job: Job, *stages: str, spark: SparkSession | None = None) -> Iterator[SparkSession]:
    """Checks the outputs of `stages`, claims the workdir for them, and yields a Spark session to run them on."""
    check_outputs(job, stages)
    if {"evaluate", "promote"} & {*stages}:
        tracking.check_settings(job)
    spark, trains_later = spark or SparkSession.getActiveSession(), "train" in stages[1:]
    with (
        claim(job, *stages),
        training.early_start(job, spark) if trains_later else nullcontext(),
        spark_for(job, spark, stages) as spark,
    ):
        if "score" in stages:
            check_table(spark, job)
        yield spark


def _from_todays_parent(job: Job) -> Job:
    """Returns the job with `init_from` pinned to the bundle that it names at this moment.

    `init_from` may be the live pointer, which promotion is about to move to this run's own model.
    """
    parent = find_parent(job)
    pinned = {"init_from": parent and str(parent.root), "learn_held_out": job.learns_held_out}
    return job.model_copy(update={"train": job.train.model_copy(update=pinned)})


def _scoring_live(job: Job) -> Job:
    assert job.score
    assert job.promote
    return job.model_copy(update={"score": job.score.model_copy(update={"model": job.score.model or job.promote.to})})


def _tell_of_other_scorer(job: Job, scorer: str, trained: str, promoting: bool) -> None:
    advice = " Add --promote to put it to the gate first." if scores_with_live(job) and not promoting else ""
    log.warning(
        "The predictions come from model %s, but the metrics describe %s, which this run trained.%s",
        *(scorer, trained, advice),
    )


def refuse_early(spark: SparkSession, job: Job, encoder: Encoder, data: DataFrame | None = None) -> None:
    """Raises the errors that later stages would raise, before the encode stage does any heavy work."""
    if parent := find_parent(job):
        check_continuation(job, Bundle.open(parent.root), encoder)
    if job.score:
        scoring.check_input(spark, job, encoder, data)
    preflight.check_slots(spark, job.train)
    preflight.check_room(spark, job.train, lay_out(job, encoder), job.train.workers)


@contextmanager
def spark_for(job: Job, given: SparkSession | None = None, stages: Sequence[str] = ()) -> Iterator[SparkSession]:
    """Yields the given or the active Spark session, or else starts one for the job and stops it afterwards."""
    borrowed = given or SparkSession.getActiveSession()
    with (
        interruption.unmasked(),
        nullcontext(borrowed) if borrowed else session.stopping(_start(job)) as spark,
        failures.translated(),
    ):
        preflight.check_shared(spark, shared_folders(job, stages))
        yield spark


def _start(job: Job) -> SparkSession:
    scored = job.score.input if job.score else None
    sources = list(filter(None, [job.input, *job.join, *map(job.source_of, HELD_OUT), scored]))
    reads_tables = any(source.origin and not source.is_files for source in sources)
    size = 0
    for source in (source for source in sources if source.is_files):
        with suppress(SparkwideError, OSError):  # The stage that reads the source will report the error.
            size += sum(map(rough_text_bytes, formats.list_files(source)))
    return session.start(
        job.spark,
        Workdir.of(job.workdir).local_logs / "spark.log",
        slots=job.train.workers,
        catalog=reads_tables or bool(job.score and job.score.table),
        small=not reads_tables and 0 < size < _SMALL_BYTES,
    )
