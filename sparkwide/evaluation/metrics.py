"""Computes every metric with its confidence interval, for each split and each of its slices, in one Spark query."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from sparkwide.dataset.encoded import RowCounts
from sparkwide.evaluation.auc import ranked
from sparkwide.evaluation.intervals import ENOUGH, Estimate, effective_rows, sums
from sparkwide.evaluation.ranking import by_group, ranking_metrics
from sparkwide.spark import sql
from sparkwide.tasks import Metric, Target

Metrics = dict[str, Any]
"""A dict of `rows`, each metric by name, `intervals` by the same names, `support` and `too_few`.

docs/metrics.md explains each of them.
"""

MISSING_VALUE = "(missing)"
GROUP_AUC = Metric("group AUC", "auc", scale="share")
_CELL = ("split", "slice", "value")


def counted(rows: DataFrame) -> DataFrame:
    """Returns the rows that count. A row of weight 0, or with no label, is in no metric, count, group or slice."""
    return rows.where("weight > 0 AND label IS NOT NULL")


def measure(
    rows: DataFrame,
    target: Target,
    constant: float | None,
    slices: Sequence[str] = (),
    most_values: int = 50,
    k: int = 10,
) -> dict[str, Metrics]:
    """Returns the metrics of each split.

    `rows` has the columns `split`, `label`, `weight`, `prediction`, perhaps `group`, and `slices`, which holds a text
    for each slice column. For several classes, `label` is the class's index and `prediction` holds each class's
    probability. The baseline always predicts `constant` or, for classes, their shares in training.
    """
    cells = [
        "-1, ''",
        *(f"{index}, coalesce(slices[{index}], '{MISSING_VALUE}')" for index in range(len(slices))),
    ]
    rows = counted(rows).selectExpr("*", f"stack({len(cells)}, {', '.join(cells)}) AS (slice, value)")
    metrics = target.metrics("prediction", constant)
    table = totals(rows, target, _CELL, ["prediction"], metrics)
    of_groups = list(_group_totals(rows, target, metrics, k)) if "group" in rows.columns else []
    for _, _, found in of_groups:
        table = table.join(found, list(_CELL), "left")
    if slices:
        place = "row_number() OVER (PARTITION BY split, slice ORDER BY rows DESC, value)"
        table = table.withColumn("place", F.expr(place)).where(f"place <= {most_values}")

    result: dict[str, Metrics] = {}
    for row in sorted(table.collect(), key=lambda row: (row["slice"], -row["rows"], row["value"])):
        figures = figures_of(row, target, metrics)
        for count, own, _ in of_groups:
            figures[count] = row[count] or 0
            for name, metric in own.items():
                mean = Estimate.of(metric, row[name], too_few=round(row[f"{count}_in_effect"] or 0, 1) < ENOUGH)
                figures[name], figures["intervals"][name] = mean.value, mean.interval
        if row["slice"] < 0:
            result[row["split"]] = figures
        else:
            result[row["split"]].setdefault("slices", {}).setdefault(slices[row["slice"]], {})[row["value"]] = figures
    return result


def totals(
    rows: DataFrame, target: Target, by: Sequence[str], predictions: Sequence[str], metrics: Mapping[str, Metric]
) -> DataFrame:
    """Returns a row of sums for each value of `by`, which `figures_of` turns into metrics.

    `predictions` names the columns that the metrics refer to.
    """
    rows = _as_judged(rows, target, by, predictions)
    support = ", ".join(map(effective_rows, target.support().values()))
    rows = ranked(rows, by, predictions, ["due"] * bool(target.time)) if target.RANKS else rows
    return _summed(rows, by, metrics, "sum(rows) AS rows", f"array({support}) AS support")


def losses(rows: DataFrame, target: Target, by: str) -> dict[Any, float | None]:
    """Returns the task's loss for each value of the column `by`. The other columns are those that `measure` takes."""
    loss = target.metrics("prediction", None)[target.LOSS]
    found = _summed(_as_judged(rows, target, [by], ["prediction"]), [by], {"loss": loss})
    return {value: Estimate.of(loss, sums, too_few=False).value for value, sums in found.collect()}


def _as_judged(rows: DataFrame, target: Target, by: Sequence[str], predictions: Sequence[str]) -> DataFrame:
    """Returns a row for each observation, which is a row or a whole group, with its `rows` and squared weight."""
    rows = rows.withColumn("rows", F.expr("1L"))
    if of_groups := target.of_groups(predictions):
        terms = {"rows": "sum(rows)"} | of_groups
        rows = rows.groupBy(*by, "group").agg(*(F.expr(term).alias(name) for name, term in terms.items()))
    return rows.selectExpr("*", "CAST(weight AS DOUBLE) * weight AS weight2")


def _summed(rows: DataFrame, by: Sequence[str], metrics: Mapping[str, Metric], *others: str) -> DataFrame:
    """Returns the five sums of each metric, and the aggregates in `others`, for each value of `by`.

    Each distinct term becomes a column first, so that Spark plans and computes it once, and not in each sum.
    """
    terms = dict.fromkeys(term for metric in metrics.values() for term in (metric.term, metric.over))
    names = {term: f"_term{number}" for number, term in enumerate(terms)}
    own = (f"{sums(names[metric.term], names[metric.over])} AS {sql.name(name)}" for name, metric in metrics.items())
    rows = rows.selectExpr("*", *(f"{term} AS {name}" for term, name in names.items()))
    return rows.groupBy(*by).agg(*map(F.expr, (*others, *own)))


def figures_of(row: Row, target: Target, metrics: Mapping[str, Metric], prefix: str = "") -> Metrics:
    """Returns the metrics and intervals from one row of `totals`, in which the metrics' names start with `prefix`."""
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


def of_no_rows(target: Target) -> Metrics:
    """Returns the metrics of a split in which no row counts. All of them are None."""
    nothing = dict.fromkeys(metrics := target.metrics("prediction", None))
    return figures_of(Row(rows=0, support=[0] * len(target.support()), **nothing), target, metrics)


def with_labels(by_label: Mapping[str, Metrics], *, listed: bool) -> Metrics:
    """Returns the first label's metrics and, for a job with `[[labels]]`, each label's metrics under `labels`."""
    return next(iter(by_label.values())) | ({"labels": dict(by_label)} if listed else {})


def _group_totals(
    rows: DataFrame, target: Target, metrics: Mapping[str, Metric], k: int
) -> Iterator[tuple[str, dict[str, Metric], DataFrame]]:
    """Yields each set of metrics that average over groups, as the name of its count, the metrics and their totals."""

    def summed(count: str, own: dict[str, Metric], groups: DataFrame) -> tuple[str, dict[str, Metric], DataFrame]:
        groups = groups.selectExpr("*", "weight * weight AS weight2")
        counts = f"count(1) AS {count}", f"{effective_rows('true')} AS {count}_in_effect"
        return count, own, _summed(groups, _CELL, own, *counts)

    if target.gain:
        yield summed("ranked_groups", ranking_metrics(k), by_group(rows, _CELL, target.gain, k))
    if "auc" in metrics:
        members = rows.where("`group` IS NOT NULL").withColumnRenamed("group", "member")
        wanted = {"auc": metrics["auc"], "total": Metric("weight", "1")}
        each = totals(members, target, [*_CELL, "member"], ["prediction"], wanted)
        each = each.selectExpr(*_CELL, "total[0] AS weight", "try_divide(auc[0], auc[1]) AS auc")
        yield summed("groups", {"group_auc": GROUP_AUC}, each.where("auc IS NOT NULL"))


def judged_split(rows: RowCounts) -> str:
    """Returns the split that judges a model. Validation rows chose it, so they serve only if there is no test split."""
    return "test" if rows.test else "valid"
