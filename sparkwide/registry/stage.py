"""Runs the promote stage, which makes the workdir's model live if it passes the gate."""

from pyspark.sql import SparkSession

from sparkwide.config import Job
from sparkwide.dataset.parent import find_parent
from sparkwide.errors import EmptyDay
from sparkwide.evaluation.metrics import Metrics
from sparkwide.evaluation.verdict import Verdict, find_verdict
from sparkwide.models.bundle import Bundle
from sparkwide.progress import log
from sparkwide.registry import gate, retention
from sparkwide.registry import live as registry
from sparkwide.registry.comparison import compare_labels
from sparkwide.registry.journal import Journal
from sparkwide.registry.unseen import scored_by_both
from sparkwide.storage.claims import claiming
from sparkwide.storage.location import Location
from sparkwide.storage.pointer import Pointer, Promotion
from sparkwide.storage.workdir import Workdir
from sparkwide.training.plan import Training


@claiming("promote")
def promote(spark: SparkSession, job: Job, *, force: bool = False) -> Verdict:
    """Runs the gate's checks, makes the model live if it passes, and returns the verdict.

    With `force`, failed checks are recorded and overruled. A refusal or an empty day is returned as a verdict, and
    raises no error.
    """
    settings, root = registry.settings_of(job)
    workdir, pointer = Workdir.of(job.workdir), Pointer.find(root)
    try:
        candidate = _candidate(job, workdir)
    except EmptyDay as empty:
        return pass_over(job, empty)
    entry = Promotion(
        model_id=candidate.model_id,
        as_of=job.as_of,
        workdir=str(workdir.root),
        mlflow=job.mlflow.model_dump() if job.mlflow else None,
    )
    if (
        pointer
        and pointer.live.model_id == candidate.model_id
        and (earlier := find_verdict(workdir, candidate))
        and earlier.promoted
    ):
        log.info("promote: model %s is live already", candidate.model_id)
        return earlier
    workdir.verdict_json.delete()

    live = Bundle.open(root) if pointer else None
    findings = list(gate.succession_findings(pointer, entry, candidate, live)) if pointer and live else []
    metrics: dict[str, Metrics] = {}
    paired: Metrics = {}
    if all(finding.passed for finding in findings):
        rival = _rival(root, pointer, entry, candidate)
        rows = scored_by_both(spark, job, candidate.as_judged(workdir), rival)
        metrics, paired = compare_labels(rows, candidate)
        findings += gate.model_findings(settings, metrics, paired, has_live=rival is not None)
        findings += gate.data_findings(settings, candidate, live) if live else []
    failed = [finding.detail for finding in findings if not finding.passed]
    promoted = force or not failed
    if promoted:
        registry.switch(root, pointer, candidate, entry)
        log.info("promote: model %s is live at %s", candidate.model_id, root)
        for finding in findings:
            if not finding.passed or finding.check == "too few":
                log.warning("It was promoted although %s.", finding.detail)
    else:
        registry.record_refusal(root, entry)
    verdict = Verdict(
        promoted=promoted,
        candidate=candidate.model_id,
        live=live and live.model_id,
        as_of=job.as_of,
        reasons=[] if promoted else failed,
        findings=findings,
        metrics=metrics,
        paired=paired,
        pointer=str(root),
    )
    _record(verdict, candidate, workdir, root)
    if settings.keep:
        retention.prune(root, settings.keep, spared=workdir.root)
    return verdict


def pass_over(job: Job, empty: EmptyDay) -> Verdict:
    """Records that the day has no new rows, and so no candidate, and returns that verdict."""
    _, root = registry.settings_of(job)
    pointer = Pointer.find(root)
    verdict = Verdict(
        promoted=False,
        empty=True,
        candidate="",
        live=pointer.live.model_id if pointer else None,
        as_of=job.as_of,
        reasons=[str(empty)],
        findings=[],
        metrics={},
        pointer=str(root),
    )
    _record(verdict, None, Workdir.of(job.workdir), root)
    return verdict


def _rival(root: Location, pointer: Pointer | None, entry: Promotion, candidate: Bundle) -> Bundle | None:
    """Returns the model to compare with. That is the live one, unless it was refitted on these very held-out rows."""
    live = Bundle.open(root) if pointer else None
    if pointer and live and live.manifest.judged:
        if entry.as_of and not pointer.live.is_before(entry.as_of):
            return Bundle.find(root, before=entry.as_of)
        if live.manifest.encoded == candidate.manifest.encoded:
            return None
    return live


def _record(verdict: Verdict, candidate: Bundle | None, workdir: Workdir, root: Location) -> None:
    # The workdir's file comes last, because a retry that finds it there does not judge the model again.
    Journal(root).note_verdict(verdict, candidate, str(workdir.root))
    workdir.verdict_json.write_json(verdict.model_dump(mode="json"))


def _candidate(job: Job, workdir: Workdir) -> Bundle:
    """Returns the workdir's model, which is the candidate.

    Once it is live, a model with no date may be the `init_from` of the job that made it. That would make it look stale,
    and must not keep a retry from finishing.
    """
    own, parent = Bundle.find(workdir.model), find_parent(job)
    return own if own and parent and parent.manifest.model_id == own.model_id else Training.of(job).model()
