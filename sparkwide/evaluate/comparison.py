"""Measures a candidate and the live model on the same rows."""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkwide.config import Job
from sparkwide.encode.projection import Projection
from sparkwide.encode.reading import LABELLED, Reading
from sparkwide.encode.source import visible
from sparkwide.encode.split import split_of
from sparkwide.errors import JobError
from sparkwide.evaluate.metrics import Metrics, judged_split, measure
from sparkwide.formats import PROBLEM
from sparkwide.score.transform import OUTPUTS, with_derived, with_outputs
from sparkwide.spark import sql
from sparkwide.store.bundle import Bundle
from sparkwide.store.recipe import changed_sections


def compare(spark: SparkSession, job: Job, candidate: Bundle, live: Bundle | None) -> dict[str, Metrics]:
    """Scores the raw rows that neither model trained on, each through its own encoder."""
    data, target = candidate.manifest.data, candidate.encoder.target
    split = judged_split(data.rows)
    if not getattr(data.rows, split):
        raise JobError("promote needs held-out rows. Set split.test.")
    reading = Reading(spark, job, None, data.recipe.starts)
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
