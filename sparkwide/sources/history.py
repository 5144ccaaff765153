"""From an event log to rows with histories. A history holds strictly earlier events, so nothing leaks."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkwide.config import History
from sparkwide.dataset.projection import Projection
from sparkwide.dataset.split import moment
from sparkwide.encodings.resolve import find_column
from sparkwide.errors import JobError
from sparkwide.sources.formats import PROBLEM
from sparkwide.spark import sql

_MOMENT = "_sparkwide_moment"


def with_histories(events: DataFrame, settings: History, numeric_time: bool) -> DataFrame:
    user, item, time, *attributes = (
        find_column(column, events.columns, "history")
        for column in (settings.user, settings.item, settings.time, *settings.attributes)
    )
    projection = Projection(events)
    when = moment(projection, time, numeric_time, None)
    for column in (user, item):
        projection.check(f"{sql.name(column)} IS NULL", column, "which an event must have")
    events = projection.select({_MOMENT: when, PROBLEM: projection.problem()}, keep=True)

    # Each event takes the window that ends before the first event of its own moment, so ties never see
    # each other, and no window is longer than max_length however active the user.
    described = [item, *attributes]
    whose = f"PARTITION BY {sql.name(user)}, {PROBLEM} IS NULL"
    event = f"struct({', '.join(map(sql.name, described))})"
    in_order = f"{whose} ORDER BY {_MOMENT}, {event}"
    before = f"collect_list({event}) OVER ({in_order} ROWS BETWEEN {settings.max_length} PRECEDING AND 1 PRECEDING)"
    numbered = events.selectExpr("*", f"{before} AS _before", f"row_number() OVER ({in_order}) AS _turn")
    earlier = numbered.withColumn("_before", F.expr(f"min_by(_before, _turn) OVER ({whose}, {_MOMENT})"))
    histories = {f"{column}_history": f"_before.{sql.name(column)}" for column in described}
    long_enough = earlier.where(f"size(_before) >= {settings.min_length} OR {PROBLEM} IS NOT NULL")
    return sql.select(long_enough, histories, keep=True).drop("_before", "_turn", _MOMENT)


def with_negatives(rows: DataFrame, events: DataFrame, settings: History, label: str, seed: int) -> DataFrame:
    """Each row once with label 1, and again with label 0 for each of some other items, drawn uniformly."""
    if label.lower() in map(str.lower, rows.columns):
        raise JobError(f"history.negatives makes the label, but the data has a column {label!r}. Name another.")
    user, time, *described = (
        sql.name(find_column(column, rows.columns, "history"))
        for column in (settings.user, settings.time, settings.item, *settings.attributes)
    )
    item = described[0]
    catalogue = (
        events.where(f"{PROBLEM} IS NULL AND {item} IS NOT NULL")
        .groupBy(F.expr(f"{item} AS _item"))
        .agg(F.expr(f"min(struct({', '.join(described)})) AS _drawn"))
        .selectExpr("*", "row_number() OVER (ORDER BY _item) - 1 AS _number", "count(*) OVER () AS _items")
    )
    own = rows.where(f"{PROBLEM} IS NULL").join(catalogue.drop("_drawn"), F.expr(f"{item} = _item")).drop("_item")
    draws = own.where("_items > 1").selectExpr("*", f"explode(sequence(1, {settings.negatives})) AS _draw")
    step = f"1 + pmod(xxhash64({seed}, {user}, {time}, {item}, _draw), _items - 1)"  # never back to its own item
    drawn = draws.withColumn("_number", F.expr(f"(_number + {step}) % _items")).join(
        catalogue.select("_number", "_drawn"), "_number"
    )
    columns = [sql.name(column) for column in rows.columns]
    negatives = drawn.selectExpr(
        *(f"_drawn.{c} AS {c}" if c in described else c for c in columns), f"0 AS {sql.name(label)}"
    )
    return rows.selectExpr("*", f"1 AS {sql.name(label)}").union(negatives)
