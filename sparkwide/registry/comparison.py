"""Measures a candidate and the live model on the same rows."""

from pyspark.sql import SparkSession

from sparkwide.config import Job
from sparkwide.evaluation.metrics import Metrics, measure
from sparkwide.models.bundle import Bundle
from sparkwide.registry.unseen import scored_by_both


def compare(spark: SparkSession, job: Job, candidate: Bundle, live: Bundle | None) -> dict[str, Metrics]:
    rows = scored_by_both(spark, job, candidate, live)
    models = [f"'{name}', {name}" for name in ("candidate", "live") if name in rows.columns]
    each = rows.selectExpr("label", "weight", f"stack({len(models)}, {', '.join(models)}) AS (split, prediction)")
    return measure(each, candidate.encoder.target, candidate.manifest.data.label_mean)
