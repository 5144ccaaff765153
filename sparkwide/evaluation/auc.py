"""Exact AUC and average precision, distributed: no task ever holds all of one group's scores."""

from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

BAND = "floor(64 * log((prediction + 1e-12) / (1 - prediction + 1e-12)))"
"""Narrow ranges of the logit, which rise with the prediction."""


def ranking(rows: DataFrame, by: Sequence[str]) -> DataFrame:
    """From `prediction`, `label` and `weight` to `auc`, `pr_auc` and `rows`, for each value of `by`.

    Both are sums over the distinct scores, of what lies above each. That is found within a band by one
    window, and for the bands above by another over the bands' totals.
    """
    keys = ", ".join(by)
    scores = (
        rows.groupBy(*by, "prediction")
        .agg(
            F.expr("sum(weight * label) AS yes"),
            F.expr("sum(weight * (1 - label)) AS no"),
            F.expr("count(1) AS rows"),
        )
        .withColumn("band", F.expr(BAND))
    )
    within = f"OVER (PARTITION BY {keys}, band ORDER BY prediction DESC)"
    above = f"OVER (PARTITION BY {keys} ORDER BY band DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
    bands = scores.groupBy(*by, "band").agg(F.sum("yes").alias("yes"), F.sum("no").alias("no"))
    bands = bands.selectExpr(*by, "band", f"sum(yes) {above} AS yes_above", f"sum(no) {above} AS no_above")
    running = scores.selectExpr("*", f"sum(yes) {within} AS yes_within", f"sum(no) {within} AS no_within").join(
        bands, [*by, "band"]
    )
    true, false = "(yes_within + coalesce(yes_above, 0))", "(no_within + coalesce(no_above, 0))"
    return running.groupBy(*by).agg(
        F.expr(f"try_divide(sum(no * ({true} - yes / 2)), sum(yes) * sum(no)) AS auc"),
        F.expr(f"try_divide(sum(try_divide(yes * {true}, {true} + {false})), sum(yes)) AS pr_auc"),
        F.expr("sum(rows) AS rows"),
    )
