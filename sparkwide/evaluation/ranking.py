"""Measures how well each group's rows are ordered, by NDCG, recall, reciprocal rank and AUC.

Rows with equal predictions count as their mean over all orders, so no figure depends on how Spark sorted them.
Järvelin and Kekäläinen, "Cumulated Gain-Based Evaluation of IR Techniques", 2002.
"""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkwide.evaluation.auc import WEIGHTS
from sparkwide.spark import sql
from sparkwide.tasks.metric import Metric, Observations


def ranking_metrics(groups: Observations, k: int) -> dict[str, Metric]:
    """Returns the ranking metrics, each of which is a mean over the rows of `by_group`."""
    return {
        f"ndcg@{k}": Metric(f"NDCG@{k}", groups["ndcg"], scale="share"),
        f"recall@{k}": Metric(f"recall@{k}", groups["recall"], scale="share"),
        "mrr": Metric("MRR", groups["reciprocal_rank"], scale="share"),
    }


def by_group(rows: DataFrame, gain: str, k: int) -> DataFrame:
    """Returns a row of ranking metrics for each `group` of a `cell` that has an order to judge.

    Such a group has two rows or more, and one of them has a `gain` above zero. A group's `weight` is the mean of its
    rows' weights, so a long list counts for no more than a short one.
    """
    keys = ["cell", "group"]
    group = f"PARTITION BY {', '.join(map(sql.name, keys))}"
    tied = f"OVER ({group}, prediction)"

    before = f"OVER ({group} ORDER BY place ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"

    def discount(place: str) -> str:
        return f"if({place} <= {k}, 1 / log2({place} + 1), 0)"

    steps = [
        {
            "place": f"row_number() OVER ({group} ORDER BY prediction DESC)",
            "ideal_place": f"row_number() OVER ({group} ORDER BY gain DESC)",
        },
        {
            "discount": f"avg({discount('place')}) {tied}",
            "shown": f"avg(if(place <= {k}, 1D, 0D)) {tied}",
            # This is the chance that this position holds a relevant row, if none of those before it did.
            "hit": f"least(count_if(gain > 0) {tied} / (max(place) {tied} - place + 1), 1)",
        },
        {"log_missed": f"sum(log(greatest(1 - hit, 1e-300))) {before}"},
    ]
    rows = rows.where("`group` IS NOT NULL").selectExpr(*map(sql.name, keys), "prediction", "weight", f"{gain} AS gain")
    for columns in steps:
        rows = sql.select(rows, columns, keep=True)
    figures = rows.groupBy(*keys).agg(
        F.expr(f"try_divide(sum(gain * discount), sum(gain * {discount('ideal_place')})) AS ndcg"),
        F.expr("avg(if(gain > 0, shown, NULL)) AS recall"),
        F.expr("sum(hit * exp(coalesce(log_missed, 0)) / place) AS reciprocal_rank"),
        F.expr("avg(weight) AS weight"),
        F.expr("count(1) AS members"),
    )
    return figures.where("ndcg IS NOT NULL AND members > 1")


def auc_metrics(groups: Observations) -> dict[str, Metric]:
    """Returns the mean over the rows of `auc_by_group`."""
    return {"group_auc": Metric("group AUC", groups["auc"], scale="share")}


def auc_by_group(rows: DataFrame) -> DataFrame:
    """Returns the `auc` and the total `weight` of each `group` of a `cell` that has both classes."""
    ties = rows.where("`group` IS NOT NULL").groupBy("cell", "group", "prediction").agg(*sql.aliased(**WEIGHTS))
    beaten = "sum(no) OVER (PARTITION BY cell, `group` ORDER BY prediction) - no / 2"
    figures = sql.aliased(auc="try_divide(sum(yes * beaten), sum(yes) * sum(no))", weight="sum(yes + no)")
    return sql.select(ties, {"beaten": beaten}, keep=True).groupBy("cell", "group").agg(*figures).dropna()
