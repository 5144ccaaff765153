"""The promote stage."""

from pyspark.sql import SparkSession

from sparkwide.config import Job
from sparkwide.evaluate import gate
from sparkwide.evaluate.comparison import compare
from sparkwide.evaluate.metrics import Metrics
from sparkwide.evaluate.verdict import Verdict, find_verdict
from sparkwide.progress import log
from sparkwide.score import udf
from sparkwide.spark import session
from sparkwide.store import registry
from sparkwide.store.bundle import Bundle
from sparkwide.store.live import Pointer, Promotion
from sparkwide.store.training import Training


def promote(spark: SparkSession, job: Job, *, force: bool = False) -> Verdict:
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
    findings = list(gate.succession_findings(pointer, entry, candidate, live)) if pointer and live else []
    metrics: dict[str, Metrics] = {}
    if all(finding.passed for finding in findings):
        with session.settings(spark, udf.SETTINGS):
            metrics = compare(spark, job, candidate, live)
        findings += gate.model_findings(settings, metrics, has_live=live is not None)
        findings += gate.data_findings(settings, candidate, live) if live else []
    failed = [finding.detail for finding in findings if not finding.passed]
    promoted = force or live is None or not failed  # with no live model, refusing would leave nothing to score with
    if promoted:
        registry.switch(root, pointer, candidate, entry)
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
