"""Runs the tune stage. Trials train in parallel as Spark tasks, and write no bundle."""

import math
import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from threading import Event

from pyspark.sql import SparkSession

from sparkwide.config import Job
from sparkwide.config.loading import with_settings
from sparkwide.config.tuning import Range
from sparkwide.errors import Interrupted, JobError, TrainingError
from sparkwide.progress import Silent, log
from sparkwide.storage import ownership
from sparkwide.storage.claims import claiming
from sparkwide.storage.fingerprints import fingerprint
from sparkwide.training.cluster import attempts, preflight
from sparkwide.training.cluster.stage import catching_termination
from sparkwide.training.plan import Assignment, Training, TrainingReport
from sparkwide.tuning.space import space_of
from sparkwide.tuning.study import Study, Trial

_DEFAULT_TRIALS = 20
_GRACE_EPOCHS = 2


def check_space(job: Job) -> None:
    """Raises `JobError` if the search space has a key that does not exist, or a value that its key cannot take."""
    for key, values in job.tune.space.items():
        for value in (values.low, values.high) if isinstance(values, Range) else values:
            try:
                with_settings(job, {key: value})
            except JobError as error:
                raise JobError(f"tune.space has {value!r} for {key}. {error}") from None


@claiming("tune")
def tune(spark: SparkSession, job: Job) -> Study:
    """Runs or resumes the search, and returns its study. Trials read only the training and validation splits."""
    training, settings = Training.of(job), job.tune
    if not training.encoded.rows("valid"):
        raise JobError("tune judges its trials on the valid split, and there is none. Set split.valid.")
    training.encoded.verify("train", "valid")
    preflight.check_slots(spark, job.train)
    space = space_of(job := training.job)
    study = Study(training.workdir.tuning / fingerprint(training.fingerprint, space), space, job.seed)
    wanted = settings.trials or (math.inf if settings.minutes else _DEFAULT_TRIALS)
    deadline = time.monotonic() + 60 * (settings.minutes or math.inf)
    parallel = settings.parallel or preflight.trainings_at_once(spark, job.train, training.layout)
    unfinished = [trial for trial in study.trials.values() if not trial.has_ended]
    running: set[Future[Trial]] = set()

    with catching_termination() as stop, ThreadPoolExecutor(parallel) as threads:
        while True:
            while len(running) < parallel and not stop.is_set() and (unfinished or len(study.trials) < wanted):
                if study.trials and time.monotonic() > deadline:
                    break
                trial = unfinished.pop() if unfinished else study.ask()
                may_prune = trial.number and job.train.monitor == "loss"
                pruning_losses = study.pruning_losses(_GRACE_EPOCHS * job.train.validations) if may_prune else ()
                paths = {"workdir": str(study.folder_of(trial)), "encoded": str(training.encoded.root)}
                running.add(threads.submit(_run, spark, with_settings(job, paths), trial, pruning_losses, stop))
            if not running:
                break
            ended, running = wait(running, return_when=FIRST_COMPLETED)
            for trial in (future.result() for future in ended):
                if trial.has_ended:
                    log.info("tune: trial %d %s", trial.number, outcome_of(study.save(trial)))
        if stop.is_set():
            raise Interrupted("Stopped. Run again to go on with the search.")
    if study.best is None:
        raise TrainingError(f"No trial ended in a model. The first: {study.trials[0].failure}")
    return study


def outcome_of(trial: Trial) -> str:
    """Returns a phrase that says how the trial ended, such as "reached validation loss 0.41230"."""
    if trial.score is None:
        return f"failed: {trial.failure}"
    figure = f"AUC {-trial.score:.5f}" if trial.score < 0 else f"loss {trial.score:.5f}"
    return f"{'was stopped early at' if trial.pruned else 'reached'} validation {figure}"


def _run(spark: SparkSession, job: Job, trial: Trial, pruning_losses: tuple[float, ...], stop: Event) -> Trial:
    try:
        training = Training.of(job := with_settings(job, trial.settings))
        assignment = Assignment.of(training).model_copy(
            update={"pruning_losses": pruning_losses, "threads": job.train.threads or 0}
        )
    except JobError as error:  # The drawn settings do not go together.
        return trial.changed(failure=str(error))
    for _ in range(job.train.restarts + 1):
        failures = attempts.attempt(spark, assignment, Silent(lambda: None), stop)
        if stop.is_set():
            return trial
        if not failures or any(failure.kind != "lost" for failure in failures):
            break
    ownership.remove(training.workdir.checkpoints)
    if failures:
        return trial.changed(failure=min(failures, key=lambda failure: failure.echo).message)
    report = TrainingReport(**training.workdir.train_json.read_json())
    kept = next(result for result in report.validations if result.step == report.kept_step)
    losses = [result.loss for result in report.validations]
    return trial.changed(
        losses=losses,
        score=-kept.auc if job.train.monitor == "auc" and kept.auc is not None else kept.loss,
        pruned=len(losses) <= len(pruning_losses) and min(losses) > pruning_losses[len(losses) - 1],
    )
