"""The promote stage."""

from collections.abc import Iterator

from pyspark.sql import DataFrame, SparkSession

from sparkwide.artifacts.location import Location
from sparkwide.artifacts.publishing import locked, publishing
from sparkwide.artifacts.workdir import Workdir
from sparkwide.config import Job
from sparkwide.errors import SparkwideError
from sparkwide.evaluate import gate
from sparkwide.evaluate.gate import Finding, Verdict
from sparkwide.evaluate.metrics import Metrics
from sparkwide.progress import log
from sparkwide.score import udf
from sparkwide.spark import session
from sparkwide.store import registry
from sparkwide.store.bundle import Bundle, BundleManifest
from sparkwide.store.live import Pointer, Promotion
from sparkwide.store.training import Training


def promote(spark: SparkSession, job: Job, frame: DataFrame | None = None, *, force: bool = False) -> Verdict:
    """With `force`, the findings are recorded and overruled. A refusal is a verdict, and raises nothing."""
    settings, root = registry.settings_of(job)
    training = Training.of(job)
    candidate, workdir = training.model(), training.workdir
    entry = Promotion(model_id=candidate.model_id, as_of=job.as_of, workdir=str(workdir.root))
    pointer = Pointer.find(root)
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
    findings = list(_order_findings(pointer, entry, candidate, live)) if pointer and live else []
    metrics: dict[str, Metrics] = {}
    if all(finding.passed for finding in findings):
        with session.settings(spark, udf.SETTINGS):
            metrics = gate.compare(spark, job, candidate, live, frame)
        findings += gate.model_findings(settings, metrics, has_live=live is not None)
        findings += gate.data_findings(settings, candidate, live) if live else []
    failed = [finding.detail for finding in findings if not finding.passed]
    promoted = force or live is None or not failed  # with no live model, refusing would leave nothing to score with
    if promoted:
        _switch(root, pointer, candidate, entry)
        log.info("promote: model %s is live at %s", candidate.model_id, root)
        for detail in failed:
            log.warning("It was promoted although %s.", detail)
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
    )
    workdir.verdict_json.write_json(verdict.model_dump(mode="json"))
    if settings.keep:
        registry.prune(root, settings.keep, spared=workdir.root)
    return verdict


def find_verdict(workdir: Workdir, candidate: Bundle) -> Verdict | None:
    verdict = Verdict.find(workdir.root)
    return verdict if verdict and verdict.candidate == candidate.model_id else None


def _order_findings(pointer: Pointer, entry: Promotion, candidate: Bundle, live: Bundle) -> Iterator[Finding]:
    if entry.as_of and pointer.live.as_of:
        detail = f"it is as of {entry.as_of}, and the live model as of {pointer.live.as_of}"
        newer = entry.as_of >= pointer.live.as_of
        yield Finding(
            check="backfill",
            passed=newer,
            detail=detail if newer else f"{detail}: a backfill never displaces a newer model",
        )
    if entry.model_id in {earlier.model_id for earlier in pointer.rolled_back}:
        yield Finding(check="rollback", passed=False, detail="this model was rolled back (--force promotes it again)")
    ours, theirs = candidate.encoder.target, live.encoder.target
    if (ours.task, ours.classes) != (theirs.task, theirs.classes):
        yield Finding(
            check="task",
            passed=False,
            detail="the live model has another task or other classes (--force replaces it)",
        )


def _switch(root: Location, seen: Pointer | None, candidate: Bundle, entry: Promotion) -> None:
    folder = Pointer.bundle_folder(root, candidate.model_id)
    if BundleManifest.find(folder) is None:
        candidate.verify()
        with publishing(folder) as draft:
            candidate.root.copy_to(draft)
            if Bundle.open(draft).model_id != candidate.model_id:
                raise SparkwideError(f"{candidate.root} was replaced while it was being promoted. Run promote again.")
    with locked(root):
        if Pointer.find(root) != seen:
            raise SparkwideError(f"The live model at {root} changed during the comparison. Run promote again.")
        others = [earlier for earlier in (seen.promotions if seen else ()) if earlier.model_id != entry.model_id]
        rolled_back = [earlier for earlier in (seen.rolled_back if seen else ()) if earlier.model_id != entry.model_id]
        Pointer(promotions=(*others, entry), rolled_back=tuple(rolled_back)).write(root)
