"""Measures a candidate and the live model on the same rows, and so the difference between them."""

from collections.abc import Mapping
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkwide.evaluation.metrics import Metrics, figures_of, metrics_of, of_no_rows, totals, with_labels
from sparkwide.evaluation.predictions import of_label
from sparkwide.models.bundle import Bundle
from sparkwide.tasks import Target
from sparkwide.tasks.metric import Metric, Observations, no_observations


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
    paired = {column: own for column, (_, own) in each.items()}
    joined = partial(with_labels, listed=encoder.lists_labels)
    return {model: joined(metrics[model]) for model in models}, joined(paired)


def compare(rows: DataFrame, target: Target, constant: float | None) -> tuple[dict[str, Metrics], Metrics]:
    """Returns each model's metrics and, if there are two models, their `relative_loss` and `auc_difference`.

    `rows` has `label`, `weight`, and the predictions `candidate` and perhaps `live`. The differences are taken row by
    row, so that what makes a row hard for both models does not widen their intervals. Without rows, both results are
    empty.
    """
    models: list[str] = [name for name in ("candidate", "live") if name in rows.columns]

    def parts(rows: Observations) -> dict[str, dict[str, Metric]]:
        found = {model: metrics_of(target, constant, model)(rows) for model in models}
        return found | ({"paired": differences(found["candidate"], found["live"], target)} if "live" in models else {})

    def every(rows: Observations) -> dict[str, Metric]:
        return {f"{part}_{name}": x for part, metrics in parts(rows).items() for name, x in metrics.items()}

    found = totals(rows.withColumn("cell", F.lit("all")), target, models, every).values()
    figures = {
        part: figures_of(own, target, x, f"{part}_") for own in found for part, x in parts(no_observations()).items()
    }
    paired = figures.pop("paired", {})
    return figures, paired


def differences(ours: Mapping[str, Metric], theirs: Mapping[str, Metric], target: Target) -> dict[str, Metric]:
    found = {"relative_loss": ours[target.LOSS].relative_to(theirs[target.LOSS])}
    return found | ({"auc_difference": ours["auc"].minus(theirs["auc"])} if "auc" in ours else {})
