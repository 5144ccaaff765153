"""Runs the train stage, and retries until there is a model or a failure that another attempt would only repeat."""

import json
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

from pyspark.sql import SparkSession

from sparkwide import host
from sparkwide.config import Job
from sparkwide.errors import DataError, Interrupted, JobError
from sparkwide.models.bundle import Bundle
from sparkwide.progress import Failure, Listener, log
from sparkwide.spark import session
from sparkwide.storage.claims import claiming
from sparkwide.storage.workdir import Workdir
from sparkwide.training.cluster import attempts, preflight
from sparkwide.training.cluster.process import Launch, standing_by
from sparkwide.training.cluster.refitting import refit
from sparkwide.training.cluster.supervisor import supervise
from sparkwide.training.plan import Assignment, Training


def needs_spark(job: Job) -> bool:
    """Returns whether training needs Spark. A single local worker, or one set up by TF_CONFIG, runs without a JVM."""
    on_cluster = session.submitted() or "spark.master" in job.spark
    return "TF_CONFIG" not in os.environ and (job.train.workers > 1 or job.train.refit or on_cluster)


def early_start(job: Job, spark: SparkSession | None) -> AbstractContextManager[None]:
    """Returns a context that starts the worker process ahead of time, if it is a lone worker on this machine.

    A workdir that has a model may well be up to date and need no worker, so none is started for it.
    """
    is_lone = not (needs_spark(job) or "TF_CONFIG" in os.environ) and (spark is None or session.is_local(spark))
    workdir = Workdir.of(job.workdir)
    if not (is_lone and workdir.root.is_local) or workdir.model.exists():
        return nullcontext()
    return standing_by(Launch(workdir.worker_log(0), _threads(job, 1)))


@claiming("train")
def train(spark: SparkSession | None, job: Job, *, force: bool = False) -> Bundle:
    """Trains the job's model unless it is up to date, and returns its bundle. `force` trains from the start."""
    training = Training.of(job)
    if not force and (bundle := _finished(training)):
        log.info("train: up to date")
        return bundle
    if training.refits and (spark is None or "TF_CONFIG" in os.environ):
        raise JobError("train.refit encodes the held-out rows with Spark, so it cannot run under TF_CONFIG.")
    bundle = _trained(spark, training, force=force)
    if spark and training.refits:
        bundle = refit(spark, training, bundle, partial(_trained, spark, force=False))
    log.info("train: model %s is in %s", bundle.model_id, bundle.root)
    return bundle


def _trained(spark: SparkSession | None, training: Training, *, force: bool) -> Bundle:
    job = training.job
    training.encoded.verify("train", "valid")
    if training.parent:
        training.parent.verify(whole=True)
    assignment = _placed(Assignment.of(training, fresh=force), spark)
    settings = assignment.job.train
    here = spark is None or bool(assignment.addresses) or (session.is_local(spark) and settings.workers == 1)
    if spark and not here:
        preflight.check_slots(spark, settings)
    preflight.check_room(None if here else spark, settings, training.layout, 1 if here else settings.workers)
    log.info(
        "train: %s on %d worker(s), batches of %s, tables of %s with their state",
        job.model.type,
        settings.workers,
        f"{training.batch_size:,}",
        host.readable_bytes(training.layout.training_bytes(settings)),
    )
    if training.encoded.encoder.target.RECOMMENDS or (job.history and job.history.negatives):
        log.info("train: the figures of training and validation are among sampled negatives.")

    # With TF_CONFIG, whatever started the workers must also restart them together.
    restarts = 0 if assignment.addresses else settings.restarts
    with catching_termination() as stop:
        for remaining in range(restarts, -1, -1):
            failures = (
                attempts.attempt(spark, assignment, Listener(), stop) if spark and not here else _here(assignment, stop)
            )
            if not failures:
                break
            cause = min(failures, key=lambda failure: (failure.echo, failure.kind == "lost"))
            if stop.is_set():
                raise (cause.error() if cause.kind == "Interrupted" else Interrupted("Stopped. Run again to resume."))
            if not remaining or cause.kind not in ("lost", "Interrupted"):
                raise cause.error()
            log.warning("%s. Starting again from the last checkpoint.", cause.message.rstrip("."))
            assignment = assignment.model_copy(update={"fresh": False})
    return Bundle.open(training.output)


def _finished(training: Training) -> Bundle | None:
    bundle, report = training.trained(), training.workdir.train_json
    if not (bundle and report.exists() and report.read_json()["model_id"] == bundle.model_id):
        return None
    try:
        bundle.verify()
    except DataError as error:
        log.warning("%s", str(error).replace("Restore it, or train again.", "Making the model again."))
        return None
    return bundle


def _placed(assignment: Assignment, spark: SparkSession | None) -> Assignment:
    """Returns the assignment with its thread count, and with the peers and the index that TF_CONFIG gives, if set."""
    job, changes = assignment.job, {}
    if described := os.environ.get("TF_CONFIG"):
        try:
            config = json.loads(described)
            chiefs = config["cluster"].get("chief", [])
            peers = (*chiefs, *config["cluster"].get("worker", []))
            index = {"chief": 0, "worker": len(chiefs)}[config["task"]["type"]] + int(config["task"]["index"])
            if not 0 <= index < len(peers):
                raise IndexError(index)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise JobError(
                'TF_CONFIG must be like {"cluster": {"worker": ["a:1"]}, "task": {"type": "worker", "index": 0}}.'
            ) from None
        job = job.model_copy(update={"train": job.train.model_copy(update={"workers": len(peers)})})
        changes = {"job": job, "addresses": peers, "index": index}
    is_local = spark is None or session.is_local(spark)  # On a cluster, each task works out its own thread count.
    threads = _threads(job, 1 if described else job.train.workers) if is_local else job.train.threads or 0
    return assignment.model_copy(update=changes | {"threads": threads})


def _threads(job: Job, workers_here: int) -> int:
    return job.train.threads or int(os.environ.get("OMP_NUM_THREADS") or max(1, host.cores() // workers_here))


def _here(assignment: Assignment, stop: threading.Event) -> list[Failure]:
    workdir = Workdir.of(assignment.job.workdir)
    output = workdir.worker_log(assignment.index)
    failure = supervise(assignment, Listener(), lambda: "stop" if stop.is_set() else None, output)
    workdir.keep_log(output)
    return [failure] if failure else []


@contextmanager
def catching_termination() -> Iterator[threading.Event]:
    """Yields an event that SIGTERM and SIGINT set instead of ending the process. This needs the main thread."""
    stop = threading.Event()
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if on_main_thread else ()
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
