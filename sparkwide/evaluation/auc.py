"""Ranks the rows by score for exact AUC and average precision. No task has to hold all of one group's scores."""

from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkwide.spark import sql

_YES, _NO = "sum(weight * label)", "sum(weight * (1 - label))"


def band(score: str) -> str:
    """Returns Spark SQL for a score's band, which is a narrow range of its logit. Higher scores have higher bands."""
    return f"floor(64 * log(({score} + 1e-12) / (1 - {score} + 1e-12)))"


def ranked(rows: DataFrame, by: Sequence[str], scores: Sequence[str], also: Sequence[str] = ()) -> DataFrame:
    """Ranks the rows of each value of `by`, and adds for each score the columns that `Target.RANKS` describes.

    Rows that agree in the label, the scores and the columns `also` are merged, with their number in `rows` and their
    sums in `weight` and `weight2`. One window sums the weight above a row within its band, and another sums the totals
    of the higher bands.
    """
    keys = ", ".join(by)
    result = rows.groupBy(*by, "label", *scores, *also).agg(*(F.sum(n).alias(n) for n in ("rows", "weight", "weight2")))
    for score in scores:
        kept = result.columns
        within = f"OVER (PARTITION BY {keys}, band ORDER BY {score} DESC)"
        tied = f"OVER (PARTITION BY {keys}, band, {score})"
        result = (
            result.withColumn("band", F.expr(band(score)))
            .selectExpr("*", f"{_YES} {within} AS yes_within", f"{_NO} {within} AS no_within")
            .selectExpr("*", f"{_YES} {tied} AS yes_tied", f"{_NO} {tied} AS no_tied")
            .join(_bands(rows, by, score), [*by, "band"])
        )
        true, false = "(yes_above + yes_within)", "(no_above + no_within)"
        result = result.selectExpr(
            *kept,
            f"try_divide(all_yes, all_yes + all_no) AS {score}_rate",
            f"if(label = 1, 1 - try_divide({false} - no_tied / 2, all_no), try_divide({true} - yes_tied / 2, all_yes))"
            f" AS {score}_placement",
            f"if(label = 1, try_divide({true}, {true} + {false}) + lift, -drag) AS {score}_precision",
        )
    return result


def _bands(rows: DataFrame, by: Sequence[str], score: str) -> DataFrame:
    """Returns for each band the weight above it, the total weight, and its rows' effect on lower-ranked positives.

    A positive lifts their precision and a negative drags it down. Over all rows these cancel, so they leave average
    precision as it is, and only enter its interval.
    """
    whole = f"PARTITION BY {', '.join(by)}"
    above = f"OVER ({whole} ORDER BY band DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
    bands = rows.groupBy(*by, F.expr(f"{band(score)} AS band")).agg(F.expr(f"{_YES} AS yes"), F.expr(f"{_NO} AS no"))
    totals = {f"{side}_above": f"coalesce(sum({side}) {above}, 0)" for side in ("yes", "no")}
    totals |= {f"all_{side}": f"sum({side}) OVER ({whole})" for side in ("yes", "no")}
    true, false = "(yes_above + yes)", "(no_above + no)"
    effects = {
        name: f"sum(try_divide(yes * {others}, pow({true} + {false}, 2))) OVER ({whole} ORDER BY band)"
        for name, others in (("lift", false), ("drag", true))
    }
    return sql.select(sql.select(bands, totals, keep=True), effects, keep=True)
