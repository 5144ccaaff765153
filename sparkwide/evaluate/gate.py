"""Whether a candidate may replace the live model."""

import math
from collections.abc import Iterator
from typing import ClassVar

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkwide.artifacts.manifests import Manifest, Record
from sparkwide.config import Job, Promote
from sparkwide.encode.projection import Projection
from sparkwide.encode.reading import LABELLED, Reading
from sparkwide.encode.source import visible
from sparkwide.encode.split import split_of
from sparkwide.errors import JobError
from sparkwide.evaluate.metrics import Metrics, loss_of, measure
from sparkwide.formats import PROBLEM
from sparkwide.score.transform import OUTPUTS, with_derived, with_outputs
from sparkwide.spark import sql
from sparkwide.store.bundle import Bundle
from sparkwide.store.encoded import Summary
from sparkwide.store.recipe import changed_sections

_STANDARD_ERRORS = 3


class Finding(Record):
    check: str
    passed: bool
    detail: str


class Verdict(Manifest):
    FILE: ClassVar[str] = "verdict.json"

    promoted: bool
    candidate: str
    live: str | None
    """The model that was live when the candidate came."""
    as_of: str | None
    reasons: list[str]
    """Why it was refused."""
    findings: list[Finding]
    metrics: dict[str, Metrics]
    """Of "candidate" and "live", on the same rows."""


def compare(
    spark: SparkSession, job: Job, candidate: Bundle, live: Bundle | None, frame: DataFrame | None
) -> dict[str, Metrics]:
    """Scores the raw rows that neither model trained on, each through its own encoder."""
    data, target = candidate.manifest.data, candidate.encoder.target
    if not (split := "test" if data.rows.test else "valid" if data.rows.valid else None):
        raise JobError("promote needs held-out rows. Set split.test.")
    reading = Reading(spark, job, frame, data.recipe.starts)
    rows = sql.select(reading.replay(candidate.encoder, split), {PROBLEM: "CAST(NULL AS STRING)"}, keep=True)
    models = {"candidate": candidate}
    if live:
        models["live"] = live
        if not job.source_of(split):
            rows = _not_trained_on(rows, live, reading)
    label = (
        f"array_position(array({sql.literals(target.classes)}), {LABELLED}.label) - 1"
        if target.classes
        else f"{LABELLED}.label"
    )
    rows = rows.persist()
    try:
        scored = [
            with_outputs(bundle, with_derived(bundle.encoder, rows), strict=False)
            .selectExpr(
                f"'{name}' AS split",
                f"{label} AS label",
                f"{LABELLED}.weight AS weight",
                f"{OUTPUTS} AS prediction",
            )
            .where("prediction IS NOT NULL")
            for name, bundle in models.items()
        ]
        both = (scored[0].union(scored[1]) if live else scored[0]).localCheckpoint()
        return measure(both, target, data.label_mean)
    finally:
        rows.unpersist()


def _not_trained_on(rows: DataFrame, live: Bundle, reading: Reading) -> DataFrame:
    recipe = live.manifest.data.recipe
    job = recipe.job
    rows = with_derived(live.encoder, rows, [*job.split.key, job.split.column])
    if job.split.by == "files" and "input" in changed_sections(reading.job, recipe.settings):
        return rows  # other files were its training rows
    projection = Projection(rows)
    split = split_of(projection, visible(rows), job, recipe.starts, reading.main.is_numeric(rows, job.split.column))
    return projection.select({"_sparkwide_unseen": f"{split} != 'train'"}, keep=True).where(F.col("_sparkwide_unseen"))


def model_findings(settings: Promote, metrics: dict[str, Metrics], has_live: bool) -> Iterator[Finding]:
    candidate, live = metrics.get("candidate"), metrics.get("live")
    if candidate is None or (has_live and live is None):
        yield Finding(
            check="rows",
            passed=False,
            detail="no held-out rows are new to both models, or the live model can score none",
        )
        return
    name, loss, _ = loss_of(candidate)
    if live:
        allowed = live[name] * (1 + settings.tolerance)
        detail = f"{name} is {loss:.4f}, and the live model's {live[name]:.4f} (promote.tolerance)"
        yield Finding(check="loss", passed=loss <= allowed, detail=detail)
        if candidate.get("auc") is not None and live.get("auc") is not None:
            detail = f"AUC is {candidate['auc']:.4f}, and the live model's {live['auc']:.4f} (promote.max_auc_drop)"
            yield Finding(check="auc", passed=candidate["auc"] >= live["auc"] - settings.max_auc_drop, detail=detail)
    if (observed := candidate.get("mean_label")) is not None:
        predicted = candidate["mean_prediction"]
        spread = candidate.get("rmse") or math.sqrt(max(predicted * (1 - predicted), 0))
        allowed = settings.max_calibration_error * abs(observed) + _STANDARD_ERRORS * spread / math.sqrt(
            candidate["rows"]
        )
        detail = (
            f"the mean prediction is {predicted:.4g}, and the mean label {observed:.4g} (promote.max_calibration_error)"
        )
        yield Finding(check="calibration", passed=abs(predicted - observed) <= allowed, detail=detail)


def data_findings(settings: Promote, candidate: Bundle, live: Bundle) -> Iterator[Finding]:
    new, old = candidate.manifest.data, live.manifest.data

    def own_rows(data: Summary) -> int:
        return data.rows.read - data.carried_over

    now, before = own_rows(new), own_rows(old)
    detail = f"the row count is {now:,}, and the live model's was {before:,} (promote.max_rows_ratio)"
    yield Finding(
        check="row count",
        passed=max(now, before) <= settings.max_rows_ratio * min(now, before),
        detail=detail,
    )
    if new.label_mean is not None and old.label_mean is not None:
        # A value whose mean is near zero is judged against its spread.
        scale = max(
            abs(old.label_mean),
            live.encoder.target.deviation if live.encoder.target.task == "regression" else 0,
        )
        detail = f"the label rate is {new.label_mean:.4g}, and was {old.label_mean:.4g} (promote.max_label_change)"
        yield Finding(
            check="label rate",
            passed=abs(new.label_mean - old.label_mean) <= settings.max_label_change * scale,
            detail=detail,
        )
    rates = {
        name: (h.missing_rate, old.profile[name].missing_rate) for name, h in new.profile.items() if name in old.profile
    }
    if rates:
        name, (rate, earlier) = max(rates.items(), key=lambda item: abs(item[1][0] - item[1][1]))
        detail = f"{name!r} is missing in {rate:.1%} of rows, and was in {earlier:.1%} (promote.max_missing_change)"
        yield Finding(check="missing rates", passed=abs(rate - earlier) <= settings.max_missing_change, detail=detail)
