"""Every metric, for each set of rows and for each of its slices, in one Spark job."""

from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkwide.dataset.encoded import RowCounts
from sparkwide.evaluation.auc import ranking
from sparkwide.tasks import Target
from sparkwide.tasks.multiclass import LIKELIEST

Metrics = dict[str, Any]

MISSING_VALUE = "(missing)"
LEAST_GAIN = 0.001  # over another loss, as a share of it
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
    means = [
        F.expr(f"try_divide(sum(weight * ({term})), sum(weight)) AS {name}")
        for name, term in target.metric_terms(constant).items()
    ]
    table = rows.groupBy(*_CELL).agg(F.expr("count(1) AS rows"), *means)
    if target.RANKS:
        table = table.join(ranking(rows, _CELL).drop("rows"), list(_CELL))
        if "group" in rows.columns:
            groups = ranking(rows.where("`group` IS NOT NULL").withColumnRenamed("group", "member"), [*_CELL, "member"])
            weighted = [F.expr("sum(auc * rows) / sum(rows) AS group_auc"), F.expr("count(1) AS groups")]
            table = table.join(groups.where("auc IS NOT NULL").groupBy(*_CELL).agg(*weighted), list(_CELL), "left")
    if slices:
        place = "row_number() OVER (PARTITION BY split, slice ORDER BY rows DESC, value)"
        table = table.withColumn("place", F.expr(place)).where(f"place <= {most_values}").drop("place")

    result: dict[str, Metrics] = {}
    for row in sorted(table.collect(), key=lambda row: (row["slice"], -row["rows"], row["value"])):
        figures = target.metrics({key: value for key, value in row.asDict().items() if key not in _CELL})
        if row["slice"] < 0:
            result[row["split"]] = figures
        else:
            result[row["split"]].setdefault("slices", {}).setdefault(slices[row["slice"]], {})[row["value"]] = figures
    return result


def class_confusion(rows: DataFrame, target: Target) -> dict[str, list[list[float]]]:
    """By split: the weight of each true class (rows) by predicted class (columns)."""
    size = len(target.classes)
    matrices: dict[str, list[list[float]]] = {}
    for split, true, predicted, weight in rows.groupBy("split", "label", F.expr(LIKELIEST)).sum("weight").collect():
        matrices.setdefault(split, [[0.0] * size for _ in range(size)])[int(true)][predicted] = weight
    return matrices


def loss_of(figures: Metrics) -> tuple[str, float, float]:
    """The name of the task's loss, the model's, and the constant baseline's."""
    name = "rmse" if "rmse" in figures else "logloss"
    return name, figures[name], figures[f"baseline_{name}"]


def beats_baseline(figures: Metrics) -> bool | None:
    """None where the rows weigh nothing."""
    _, loss, baseline = loss_of(figures)
    return None if loss is None else loss < baseline * (1 - LEAST_GAIN)


def judged_split(rows: RowCounts) -> str:
    """Validation rows chose the model, so they judge it only where there are no others."""
    return "test" if rows.test else "valid"
