"""Builds the table of predictions that users get. It chooses the columns and, with `[score] top`, the rows."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkwide.config import Job, Score
from sparkwide.inference.scoring.outputs import (
    OUTPUTS,
    PREDICTION,
    PROBABILITIES,
    REASONS,
    named_targets,
    prediction_of,
)
from sparkwide.models.bundle import Bundle
from sparkwide.spark import sql
from sparkwide.tasks import TASKS

RANK, MODEL_ID = "rank", "model_id"
SEARCH_RECALL = "_sparkwide_search_recall"
"""For retrieval through an index, the share of the exact best items that it found for a sample of the users."""


def added_columns(job: Job, settings: Score) -> list[str]:
    """Returns the names of the columns that scoring adds to the keys, as far as the job alone can tell."""
    listed = [job.history.user, job.history.item] if job.history and job.recommends else []
    names = [
        *(x for x in listed if x not in (settings.input or job.input).keys),
        MODEL_ID,
        *[RANK] * bool(settings.top),
        *["reasons"] * bool(settings.reasons),
    ]
    for ending, label in [("", job.label), *((f"_{label.column}", label) for label in job.labels)]:
        names += [PREDICTION + ending, *[PROBABILITIES + ending] * TASKS[label.objective].COUNTS_CLASSES]
    return names


def predictions_of(rows: DataFrame, bundle: Bundle, settings: Score, keys: Sequence[str]) -> DataFrame:
    """Returns the table of predictions for `rows`, which have the keys and OUTPUTS."""
    encoder = bundle.encoder
    columns = {name: prediction_of(target) for name, target in named_targets(encoder, PREDICTION).items()}
    columns |= {
        name: F.col(OUTPUTS + t.suffix) for name, t in named_targets(encoder, PROBABILITIES).items() if t.classes
    }
    if settings.top or encoder.target.RECOMMENDS:
        rows = rows.where(F.col(OUTPUTS).isNotNull())
    if encoder.target.RECOMMENDS:
        columns = {RANK: F.col(RANK)} | columns
    elif settings.top:
        columns[RANK] = _rank(rows, settings.per, keys)
    if settings.reasons:
        columns["reasons"] = F.col(REASONS)
    columns[MODEL_ID] = F.lit(bundle.model_id)
    table = rows.select(*map(sql.name, keys), *(column.alias(name) for name, column in columns.items()))
    return table.where(F.col(RANK) <= settings.top) if settings.top else table


def _rank(rows: DataFrame, per: Sequence[str], keys: Sequence[str]) -> Column:
    """Returns each row's rank within its `per` group. The keys break ties, so that a rerun keeps the same rows."""
    ordered = [sql.name(key) for key in keys if isinstance(rows.schema[key].dataType, T.AtomicType)]
    return F.row_number().over(Window.partitionBy(*map(sql.name, per)).orderBy(F.col(OUTPUTS).desc(), *ordered))
