"""Every metric with its interval, for each set of rows and for each of its slices, in one Spark query."""

from collections.abc import Mapping, Sequence
from typing import Any

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from sparkwide.dataset.encoded import RowCounts
from sparkwide.evaluation.auc import ranked
from sparkwide.evaluation.intervals import ENOUGH, Estimate, effective_rows, sums
from sparkwide.tasks import Metric, Target
from sparkwide.tasks.multiclass import likeliest

Metrics = dict[str, Any]
"""`rows` and each metric by name; `intervals`, by the same names; `support`; and `too_few`. See docs/metrics.md."""

MISSING_VALUE = "(missing)"
GROUP_AUC = Metric("group AUC", "auc * rows", over="rows", scale="share")
_CELL = ("split", "slice", "value")


def measure(
    rows: DataFrame, target: Target, constant: float | None, slices: Sequence[str] = (), most_values: int = 50
) -> dict[str, Metrics]:
    """By `split`. `rows` also has `label`, `weight`, `prediction`, perhaps `group`, and `slices`: a text for each.

    For several classes, `label` is the class's number and `prediction` holds each one's probability.
    The baseline always predicts `constant`, or for classes their shares in training.
    """
    cells = [
        "-1, ''",
        *(f"{index}, coalesce(slices[{index}], '{MISSING_VALUE}')" for index in range(len(slices))),
    ]
    rows = rows.selectExpr("*", f"stack({len(cells)}, {', '.join(cells)}) AS (slice, value)")
    metrics = target.metrics("prediction", constant)
    table = totals(rows, target, _CELL, ["prediction"], metrics)
    if by_group := "auc" in metrics and "group" in rows.columns:
        table = table.join(_group_totals(rows, target, metrics["auc"]), list(_CELL), "left")
    if slices:
        place = "row_number() OVER (PARTITION BY split, slice ORDER BY rows DESC, value)"
        table = table.withColumn("place", F.expr(place)).where(f"place <= {most_values}")

    result: dict[str, Metrics] = {}
    for row in sorted(table.collect(), key=lambda row: (row["slice"], -row["rows"], row["value"])):
        figures = figures_of(row, target, metrics)
        if by_group:
            mean = Estimate.of(GROUP_AUC, row["group_auc"], too_few=(row["groups"] or 0) < ENOUGH)
            figures |= {"group_auc": mean.value, "groups": row["groups"]}
            figures["intervals"]["group_auc"] = mean.interval
        if row["slice"] < 0:
            result[row["split"]] = figures
        else:
            result[row["split"]].setdefault("slices", {}).setdefault(slices[row["slice"]], {})[row["value"]] = figures
    return result


def totals(
    rows: DataFrame, target: Target, by: Sequence[str], predictions: Sequence[str], metrics: Mapping[str, Metric]
) -> DataFrame:
    """For each value of `by`, a row for `figures_of`. `predictions` are the columns that the metrics speak of."""
    rows = rows.selectExpr("*", "CAST(weight AS DOUBLE) * weight AS weight2", "1L AS rows")
    support = ", ".join(map(effective_rows, target.support().values()))
    columns: list[Column] = [F.expr(f"{sums(metric)} AS {name}") for name, metric in metrics.items()]
    grouped = (ranked(rows, by, predictions) if target.RANKS else rows).groupBy(*by)
    return grouped.agg(F.expr("sum(rows) AS rows"), F.expr(f"array({support}) AS support"), *columns)


def figures_of(row: Row, target: Target, metrics: Mapping[str, Metric], prefix: str = "") -> Metrics:
    """From a row of `totals`, in which the metrics' names have this prefix."""
    support = {kind: round(count, 1) for kind, count in zip(target.support(), row["support"], strict=True)}
    too_few = min(support.values()) < ENOUGH
    found = {name: Estimate.of(metric, row[prefix + name], too_few=too_few) for name, metric in metrics.items()}
    return {
        "rows": row["rows"],
        **{name: estimate.value for name, estimate in found.items()},
        "intervals": {name: estimate.interval for name, estimate in found.items()},
        "support": support,
        "too_few": too_few,
    }


def _group_totals(rows: DataFrame, target: Target, auc: Metric) -> DataFrame:
    """Here the groups are the sample, each with the same weight."""
    members = rows.where("`group` IS NOT NULL").withColumnRenamed("group", "member")
    each = totals(members, target, [*_CELL, "member"], ["prediction"], {"auc": auc})
    each = each.selectExpr(*_CELL, "rows", "try_divide(auc[0], auc[1]) AS auc", "1D AS weight", "1D AS weight2")
    both_classes = each.where("auc IS NOT NULL").groupBy(*_CELL)
    return both_classes.agg(F.expr(f"{sums(GROUP_AUC)} AS group_auc"), F.expr("count(1) AS groups"))


def class_confusion(rows: DataFrame, target: Target) -> dict[str, list[list[float]]]:
    """By split: the weight of each true class (rows) by predicted class (columns)."""
    size = len(target.classes)
    matrices: dict[str, list[list[float]]] = {}
    cells = rows.groupBy("split", "label", F.expr(likeliest("prediction"))).sum("weight")
    for split, true, predicted, weight in cells.collect():
        matrices.setdefault(split, [[0.0] * size for _ in range(size)])[int(true)][predicted] = weight
    return matrices


def judged_split(rows: RowCounts) -> str:
    """Validation rows chose the model, so they judge it only where there are no others."""
    return "test" if rows.test else "valid"
