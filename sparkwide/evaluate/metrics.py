"""Every metric, for each set of rows and for each of its slices, in one Spark job."""

import math
import sys
from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkwide.evaluate.ranking import ranking
from sparkwide.features.spec import Target
from sparkwide.store.encoded import RowCounts

Metrics = dict[str, Any]

MISSING_VALUE = "(missing)"
LEAST_GAIN = 0.001  # over another loss, as a share of it
_CELL = ("split", "slice", "value")
_LIKELIEST = "array_position(prediction, array_max(prediction)) - 1"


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
        for name, term in _terms(target, constant).items()
    ]
    table = rows.groupBy(*_CELL).agg(F.expr("count(1) AS rows"), *means)
    if target.task == "binary":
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
        figures = _completed({key: value for key, value in row.asDict().items() if key not in _CELL}, target)
        if row["slice"] < 0:
            result[row["split"]] = figures
        else:
            result[row["split"]].setdefault("slices", {}).setdefault(slices[row["slice"]], {})[row["value"]] = figures
    return result


def class_confusion(rows: DataFrame, target: Target) -> dict[str, list[list[float]]]:
    """By split: the weight of each true class (rows) by predicted class (columns)."""
    size = len(target.classes)
    matrices: dict[str, list[list[float]]] = {}
    for split, true, predicted, weight in rows.groupBy("split", "label", F.expr(_LIKELIEST)).sum("weight").collect():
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


def _terms(target: Target, constant: float | None) -> dict[str, str]:
    """Each becomes a weighted mean."""

    def surprise(probability: str) -> str:
        return f"-log(greatest({probability}, {sys.float_info.epsilon}))"

    if target.task == "multiclass":
        return {
            "logloss": surprise("prediction[CAST(label AS INT)]"),
            "accuracy": f"if({_LIKELIEST} = label, 1, 0)",
            "baseline_logloss": f"-array({', '.join(f'{prior!r}D' for prior in target.prior)})[CAST(label AS INT)]",
        }
    means = {"mean_label": "label", "mean_prediction": "prediction"}
    if target.task == "regression":
        errors = {"mse": "pow(prediction - label, 2)", "mae": "abs(prediction - label)"}
        return errors | means | {"baseline_mse": f"pow(label - {constant!r}D, 2)"}
    return means | {
        "logloss": surprise("if(label = 1, prediction, 1 - prediction)"),
        "baseline_logloss": surprise(f"if(label = 1, {constant!r}D, 1 - {constant!r}D)"),
        "accuracy": "if((prediction >= 0.5) = (label = 1), 1, 0)",
    }


def _completed(figures: Metrics, target: Target) -> Metrics:
    """A metric that is not defined, such as the AUC of one class, is None."""
    for name in ("mse", "baseline_mse"):
        if name in figures:
            square = figures.pop(name)
            figures[name.replace("mse", "rmse")] = square and math.sqrt(square)
    if (rate := figures.get("mean_label")) is not None:
        figures["calibration"] = figures["mean_prediction"] / rate if rate else None
    if target.task == "binary":
        entropy = rate and rate < 1 and -(rate * math.log(rate) + (1 - rate) * math.log(1 - rate))
        figures["normalized_entropy"] = figures["logloss"] / entropy if entropy else None
    return figures
