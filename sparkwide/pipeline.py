"""The stages in order, on one Spark session."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from sparkwide.config import Job
from sparkwide.dataset.encoded import HELD_OUT
from sparkwide.dataset.parent import find_parent
from sparkwide.dataset.stage import encode
from sparkwide.encodings.encoder import Encoder
from sparkwide.errors import JobError, SparkwideError
from sparkwide.evaluation.report import write_report
from sparkwide.evaluation.stage import evaluate
from sparkwide.evaluation.verdict import Verdict
from sparkwide.inference.model import Model
from sparkwide.inference.scoring import stage as scoring
from sparkwide.models.bundle import Bundle
from sparkwide.models.planning import lay_out
from sparkwide.outputs import check_outputs, check_table, lacks_scorer, scores_with_live, shared_folders
from sparkwide.progress import log
from sparkwide.registry import live as registry
from sparkwide.registry import stage as promotion
from sparkwide.sources import formats
from sparkwide.sources.source import rough_text_bytes
from sparkwide.spark import failures, interruption, session
from sparkwide.storage.claims import claim
from sparkwide.storage.location import Location
from sparkwide.storage.workdir import Workdir
from sparkwide.tracking import runs as tracking
from sparkwide.training.cluster import preflight
from sparkwide.training.cluster.stage import early_start, train
from sparkwide.training.plan import check_continuation

_SMALL_BYTES = 40 << 20


@dataclass(frozen=True)
class Result:
    model: Model
    metrics: dict[str, dict[str, Any]]
    """As in metrics.json; empty if the job holds no rows out."""
    workdir: str
    verdict: Verdict | None = None
    """The gate's, if the run was asked to promote."""


def run(
    job: Job,
    data: DataFrame | None = None,
    *,
    spark: SparkSession | None = None,
    force: bool = False,
    promote: bool = False,
) -> Result:
    """Encodes, trains, evaluates and, if the job has a `score` section, scores.

    `data` takes the place of the rows of `job.input`. The session is `spark`, that of `data`, or the active one,
    and is left as it was; if there is none, a local one is started and stopped. `force` redoes work that is up to date.
    With `promote`, the model meets the gate before scoring, and whichever model is then live does the scoring.
    If the gate refuses a pointer's first model, nothing is scored.
    """
    if promote and data is not None:
        raise JobError("The gate reads the rows again, so it cannot take a DataFrame. Save it, and name it in [input].")
    stages, given = stages_of(job, promote), spark or (data.sparkSession if data is not None else None)
    with running(job, *stages, spark=given) as spark:
        with claim(job, "encode"):
            encoded = encode(spark, job, data, force=force, vet=partial(refuse_early, spark, job))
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
                    scorer = scoring.score(spark, _scoring_live(job) if promote else job, data, force=force).model_id
                    if scorer != bundle.model_id:
                        _tell_of_other_scorer(job, scorer, bundle.model_id, promote)
            except Exception:  # the pointer may have moved, and MLflow's alias must follow it all the same
                tracking.log_run(job)
                raise
            write_report(spark, job)
            tracking.log_run(job, promoted=bool(verdict and verdict.promoted))
    return Result(Model(bundle), metrics, str(Workdir.of(job.workdir).root), verdict)


def promote(job: Job, spark: SparkSession | None = None, force: bool = False) -> Verdict:
    """Makes the workdir's model live at `job.promote.to`, if it passes the gate or with `force`.

    A refusal raises nothing: see the verdict's `promoted` and `reasons`.
    """
    with running(job, "promote", spark=spark) as spark:
        verdict = promotion.promote(spark, job, force=force)
        write_report(spark, job)
        tracking.log_run(job, promoted=verdict.promoted)
    return verdict


def rollback(live: str | os.PathLike[str]) -> str:
    """Makes the model before the live one live again, and returns its id. `live` is a job's `promote.to`.

    It raises if MLflow's alias cannot follow. The next call then finishes this rollback, and goes back no further.
    """
    pointer = registry.roll_back(root := Location.of(live))
    if pointer.alias_pending:
        tracking.follow(root, pointer)
        registry.finish_rollback(root, pointer)
    return pointer.live.model_id


def stages_of(job: Job, promote: bool) -> list[str]:
    return ["encode", "train", "evaluate", *["promote"] * promote, *["score"] * bool(job.score)]


@contextmanager
def running(job: Job, *stages: str, spark: SparkSession | None = None) -> Iterator[SparkSession]:
    """A session and the workdir for these stages, once it is clear that their output has a place."""
    check_outputs(job, stages)
    if {"evaluate", "promote"} & {*stages}:
        tracking.check_installed(job)
    spark, trains_later = spark or SparkSession.getActiveSession(), "train" in stages[1:]
    with (
        claim(job, *stages),
        early_start(job, spark) if trains_later else nullcontext(),
        spark_for(job, spark, stages) as spark,
    ):
        if "score" in stages:
            check_table(spark, job)
        yield spark


def _from_todays_parent(job: Job) -> Job:
    """`init_from` may be the live pointer, which promotion is about to move to this run's own model."""
    parent = find_parent(job)
    return job.model_copy(update={"train": job.train.model_copy(update={"init_from": parent and str(parent.root)})})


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


def refuse_early(spark: SparkSession, job: Job, encoder: Encoder) -> None:
    """Finds what the later stages would refuse, before the first one does any heavy work."""
    if parent := find_parent(job):
        check_continuation(job, Bundle.open(parent.root), encoder)
    if job.score:
        scoring.check_input(spark, job, encoder)
    preflight.check_slots(spark, job.train)
    preflight.check_room(spark, job.train, lay_out(job, encoder), job.train.workers)


@contextmanager
def spark_for(job: Job, given: SparkSession | None = None, stages: Sequence[str] = ()) -> Iterator[SparkSession]:
    borrowed = given or SparkSession.getActiveSession()
    with interruption.unmasked(), nullcontext(borrowed) if borrowed else _start(job) as spark, failures.translated():
        preflight.check_shared(spark, shared_folders(job, stages))
        yield spark


def _start(job: Job) -> SparkSession:
    sources = list(filter(None, [job.input, *map(job.source_of, HELD_OUT), job.score.input if job.score else None]))
    reads_tables = any(source.origin and not source.is_files for source in sources)
    size = 0
    for source in (source for source in sources if source.is_files):
        with suppress(SparkwideError, OSError):  # the stage that reads it will say what is wrong
            size += sum(map(rough_text_bytes, formats.list_files(source)))
    return session.start(
        job.spark,
        Workdir.of(job.workdir).local_logs / "spark.log",
        slots=job.train.workers,
        catalog=reads_tables or bool(job.score and job.score.table),
        small=not reads_tables and 0 < size < _SMALL_BYTES,
    )
