"""Measures a candidate and the live model on the same rows."""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkwide.config import Job
from sparkwide.dataset.projection import Projection
from sparkwide.dataset.reading import LABELLED, Reading
from sparkwide.dataset.recipe import changed_sections
from sparkwide.dataset.split import split_of
from sparkwide.errors import JobError
from sparkwide.evaluation.metrics import judged_split
from sparkwide.inference.scoring import udf
from sparkwide.inference.scoring.transform import OUTPUTS, with_derived, with_outputs
from sparkwide.models.bundle import Bundle
from sparkwide.sources.formats import PROBLEM
from sparkwide.sources.source import visible
from sparkwide.spark import session, sql


def scored_by_both(spark: SparkSession, job: Job, candidate: Bundle, live: Bundle | None) -> DataFrame:
    """Scores the raw rows that neither model trained on, each through its own encoder.

    Gives `label`, `weight`, and the predictions `candidate` and, if there is a live model, `live`.
    """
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
    for name, bundle in models.items():
        rows = with_outputs(bundle, with_derived(bundle.encoder, rows), strict=False).withColumnRenamed(OUTPUTS, name)
    both = rows.selectExpr(f"{label} AS label", f"{LABELLED}.weight AS weight", *models).dropna()
    with session.settings(spark, udf.SETTINGS):
        return both.localCheckpoint()


def _not_trained_on(rows: DataFrame, live: Bundle, reading: Reading) -> DataFrame:
    recipe = live.manifest.data.recipe
    job = recipe.job
    rows = with_derived(live.encoder, rows, [*job.split.key, job.split.column])
    if job.split.by == "files" and "input" in changed_sections(reading.job, recipe.settings):
        return rows  # other files were its training rows
    projection = Projection(rows)
    split = split_of(projection, visible(rows), job, recipe.starts, reading.main.is_numeric(rows, job.split.column))
    return projection.select({"_sparkwide_unseen": f"{split} != 'train'"}, keep=True).where(F.col("_sparkwide_unseen"))
