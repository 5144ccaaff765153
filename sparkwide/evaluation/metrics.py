"""Computes every metric with its confidence interval, for each split and each of its slices.

Each of those is a cell. A row is repeated for every cell that it counts in, so one pass serves them all.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from pyspark.sql import DataFrame, Row

from sparkwide.dataset.encoded import RowCounts
from sparkwide.evaluation import ranking
from sparkwide.evaluation.auc import RANKS, ranked
from sparkwide.evaluation.intervals import ENOUGH, Estimate, effective_rows
from sparkwide.evaluation.sums import CellTotals, Measure, columns_read_by, summed
from sparkwide.spark import sql
from sparkwide.tasks import Target
from sparkwide.tasks.metric import Metric, Observations, Term, no_observations

Metrics = dict[str, Any]
"""A dict of `rows`, each metric by name, `intervals` by the same names, `support` and `too_few`.

docs/metrics.md explains each of them.
"""

MISSING_VALUE = "(missing)"
_NO_TOTALS = CellTotals(0, defaultdict(lambda: np.zeros(5)))


def _counted(rows: DataFrame) -> DataFrame:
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
    rows, largest = _in_cells(_counted(rows), len(slices), most_values)
    metrics = metrics_of(target, constant)
    found = totals(rows, target, ["prediction"], metrics)
    by_cell = {cell: figures_of(own, target, metrics(no_observations())) for cell, own in found.items()}
    for count, of_groups, groups in _groups(rows, target, k):
        _add_means(by_cell, count, of_groups, groups)
    sliced = [(row, by_cell.pop(row["cell"])) for row in largest]
    for row, figures in sliced:
        by_cell[row["split"]].setdefault("slices", {}).setdefault(slices[row["slice"]], {})[row["value"]] = figures
    return dict(sorted(by_cell.items()))


def metrics_of(target: Target, constant: float | None = None, prediction: str = "prediction") -> Measure:
    return partial(target.metrics, prediction=prediction, constant=math.nan if constant is None else constant)


def totals(rows: DataFrame, target: Target, predictions: Sequence[str], metrics: Measure) -> dict[str, CellTotals]:
    """Returns the totals of each value of the column `cell`, which `figures_of` turns into metrics.

    `predictions` names the columns that the metrics refer to.
    """
    rows, metrics = _observations(rows, target, predictions), partial(_with_support, metrics, target.support)
    if target.RANKS:
        ranks = [prediction + suffix for prediction in predictions for suffix in RANKS]
        others = [name for name in columns_read_by(metrics) if name not in ranks]
        rows = ranked(rows.select("cell", "rows", "weight", "weight2", *others), predictions)
    return summed(rows, metrics)


def losses(rows: DataFrame, target: Target) -> dict[str, float | None]:
    """Returns the task's loss for each value of the column `cell`. The others are those that `measure` takes."""
    metrics = metrics_of(target)
    rows = _observations(rows, target, ["prediction"])
    unranked = sql.select(rows, {f"prediction{suffix}": "0D" for suffix in RANKS}, keep=True)  # No loss needs ranks.
    loss, found = metrics(no_observations())[target.LOSS], summed(unranked, metrics)
    return {cell: Estimate.of(loss, own.sums[target.LOSS], too_few=False).value for cell, own in found.items()}


def figures_of(totals: CellTotals, target: Target, metrics: Mapping[str, Metric], prefix: str = "") -> Metrics:
    """Returns the metrics and intervals from a cell's totals, in which the metrics' names start with `prefix`."""
    support = {kind: effective_rows(totals.sums[kind]) for kind in target.support(no_observations())}
    too_few = min(support.values()) < ENOUGH
    found = {name: Estimate.of(x, totals.sums[prefix + name], too_few=too_few) for name, x in metrics.items()}
    return {
        "rows": totals.rows,
        **{name: estimate.value for name, estimate in found.items()},
        "intervals": {name: estimate.interval for name, estimate in found.items()},
        "support": support,
        "too_few": too_few,
    }


def of_no_rows(target: Target) -> Metrics:
    """Returns the metrics of a split in which no row counts. All of them are None."""
    return figures_of(_NO_TOTALS, target, metrics_of(target)(no_observations()))


def with_labels(by_label: Mapping[str, Metrics], *, listed: bool) -> Metrics:
    """Returns the first label's metrics and, for a job with `[[labels]]`, each label's metrics under `labels`."""
    return next(iter(by_label.values())) | ({"labels": dict(by_label)} if listed else {})


def _in_cells(rows: DataFrame, slices: int, most_values: int) -> tuple[DataFrame, list[Row]]:
    """Returns the rows once for each `cell` that they count in, and the slices' cells with the largest first.

    A split's own cell has its name. Of each slice column, only the values with the most rows get a cell.
    """
    if not slices:
        return rows.withColumn("cell", rows["split"]), []
    values = ["-1, ''", *(f"{index}, coalesce(slices[{index}], '{MISSING_VALUE}')" for index in range(slices))]
    rows = rows.selectExpr("*", f"stack({len(values)}, {', '.join(values)}) AS (slice, value)")
    rows = rows.selectExpr("*", "if(slice < 0, split, CAST(xxhash64(split, slice, value) AS STRING)) AS cell")
    counts = rows.where("slice >= 0").groupBy("cell", "split", "slice", "value").count()
    place = "row_number() OVER (PARTITION BY split, slice ORDER BY count DESC, value) AS place"
    largest = counts.selectExpr("*", place).where(f"place <= {most_values}").collect()
    kept = rows.where(f"slice < 0 OR cell IN ({sql.literals(['', *(row['cell'] for row in largest)])})")
    return kept, sorted(largest, key=lambda row: (row["slice"], row["place"]))


def _observations(rows: DataFrame, target: Target, predictions: Sequence[str]) -> DataFrame:
    """Returns a row for each observation, which is a row or a whole group."""
    rows = _counted(rows)
    if of_groups := target.of_groups(predictions):
        return _weighed(rows.groupBy("cell", "group").agg(*sql.aliased(rows="count(1)", **of_groups)), "rows")
    return _weighed(rows)


def _weighed(observations: DataFrame, rows: str = "1L") -> DataFrame:
    return sql.select(observations, {"rows": rows, "weight2": "CAST(weight AS DOUBLE) * weight"}, keep=True)


def _with_support(
    metrics: Measure, support: Callable[[Observations], Mapping[str, Term]], rows: Observations
) -> dict[str, Metric]:
    """Adds a metric that marks each kind of row in the support, so that its sums give their effective number."""
    return {**metrics(rows), **{kind: Metric(kind, mask) for kind, mask in support(rows).items()}}


def _groups(rows: DataFrame, target: Target, k: int) -> Iterator[tuple[str, Measure, DataFrame]]:
    """Yields each set of metrics that average over groups, as the name of its count, the metrics and the groups."""
    if "group" in rows.columns and target.gain:
        yield "ranked_groups", partial(ranking.ranking_metrics, k=k), ranking.by_group(rows, target.gain, k)
    if "group" in rows.columns and target.RANKS:
        yield "groups", ranking.auc_metrics, ranking.auc_by_group(rows)


def _add_means(by_cell: Mapping[str, Metrics], count: str, metrics: Measure, groups: DataFrame) -> None:
    """Adds to each cell's figures the means over its groups, and their number under the name `count`."""
    found = summed(_weighed(groups), partial(_with_support, metrics, lambda _: {"groups": True}))
    for cell, figures in by_cell.items():
        figures[count], sums = found.get(cell, _NO_TOTALS)
        for name, metric in metrics(no_observations()).items():
            mean = Estimate.of(metric, sums[name], too_few=effective_rows(sums["groups"]) < ENOUGH)
            figures[name], figures["intervals"][name] = mean.value, mean.interval


def judged_split(rows: RowCounts) -> str:
    """Returns the split that judges a model. Validation rows chose it, so they serve only if there is no test split."""
    return "test" if rows.test else "valid"
