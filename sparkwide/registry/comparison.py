"""Measures a candidate and the live model on the same rows, and so the difference between them."""

from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkwide.evaluation.metrics import Metrics, counted, figures_of, of_no_rows, totals, with_labels
from sparkwide.evaluation.predictions import of_label
from sparkwide.models.bundle import Bundle
from sparkwide.tasks import Target


def compare_labels(rows: DataFrame, candidate: Bundle) -> tuple[dict[str, Metrics], Metrics]:
    """Runs `compare` for each label on the rows from `scored_by_both`, and combines the results."""
    encoder, data = candidate.encoder, candidate.manifest.data
    models = [name for name in ("candidate", "live") if name in rows.columns]
    each = {t.column: compare(of_label(rows, encoder, t, models), t, data.label_mean_of(t)) for t in encoder.targets}
    if not any(figures for figures, _ in each.values()):
        return {}, {}
    metrics = {
        model: {t.column: each[t.column][0].get(model) or of_no_rows(t) for t in encoder.targets} for model in models
    }
    paired = {column: differences for column, (_, differences) in each.items()}
    joined = partial(with_labels, listed=encoder.lists_labels)
    return {model: joined(metrics[model]) for model in models}, joined(paired)


def compare(rows: DataFrame, target: Target, constant: float | None) -> tuple[dict[str, Metrics], Metrics]:
    """Returns each model's metrics and, if there are two models, their `relative_loss` and `auc_difference`.

    `rows` has `label`, `weight`, and the predictions `candidate` and perhaps `live`. The differences are taken row by
    row, so that what makes a row hard for both models does not widen their intervals. Without rows, both results are
    empty.
    """
    models: list[str] = [name for name in ("candidate", "live") if name in rows.columns]
    parts = {model: target.metrics(model, constant) for model in models}
    if "live" in models:
        ours, theirs = parts.values()
        parts["paired"] = {"relative_loss": ours[target.LOSS].relative_to(theirs[target.LOSS])}
        if "auc" in ours:
            parts["paired"]["auc_difference"] = ours["auc"].minus(theirs["auc"])
    every = {f"{part}_{name}": metric for part, metrics in parts.items() for name, metric in metrics.items()}
    found = totals(counted(rows).withColumn("whole", F.lit(True)), target, ["whole"], models, every).collect()
    figures = {part: figures_of(row, target, metrics, f"{part}_") for row in found for part, metrics in parts.items()}
    paired = figures.pop("paired", {})
    return figures, paired
