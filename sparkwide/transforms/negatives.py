"""Defines the transform of `history.negatives`, which makes rows of items that a user did not take."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkwide.config import History
from sparkwide.encodings.resolve import find_column
from sparkwide.errors import JobError
from sparkwide.sources.derive import named
from sparkwide.sources.formats import PROBLEM
from sparkwide.sources.source import OpenSource
from sparkwide.spark import sql
from sparkwide.spark.arrow import with_columns
from sparkwide.transforms.context import Context
from sparkwide.transforms.extending import ExtendedRows, Extension
from sparkwide.transforms.lookup import timing_of
from sparkwide.transforms.transform import Request, Transform
from sparkwide.values.column import Columns

_MOMENT = "_sparkwide_moment"
_MOST_ARRIVALS = 100_000


class Negatives(Transform):
    """Gives each event the label 1, and repeats it with other items and the label 0.

    It runs before the joins and aggregates, so that an added row gets those of its own item. It is no event for them.
    """

    READS_LOG = True

    kind: str = "negatives"
    settings: History
    label: str
    seed: int

    @classmethod
    def of(cls, context: Context) -> Sequence[Self]:
        job = context.job
        wanted = job.history and job.history.negatives
        return [cls(settings=job.history, label=job.label.column, seed=job.seed)] if wanted else []

    def for_training(self, source: OpenSource, request: Request) -> OpenSource:
        settings, label = self.settings, self.label
        if named([label], source.columns):
            raise JobError(f"history.negatives makes the label, but the data has a column {label!r}. Name another.")
        user, item, time = (
            find_column(x, source.columns, "history") for x in (settings.user, settings.item, settings.time)
        )
        timing = timing_of(source, request.context, time)

        def timed(columns: Columns) -> Mapping[str, pa.Array]:
            for column in (columns[user], columns[item]):
                column.flag(column.values.is_null(), "which an event must have")
            return {_MOMENT: pa.array(timing.moments(columns))}

        events = ExtendedRows.of(source.rows, Extension(timed, [user, item, time], {})).frame
        draw = f"xxhash64({self.seed}, {', '.join(map(sql.name, (user, time, item)))}, _draw)"
        described = [sql.name(column) for column in (item, *named(settings.attributes, source.columns))]
        negatives = _negatives(events, described, settings.negatives, draw)
        rows = sql.select(events, {label: "1"}, keep=True).union(sql.select(negatives, {label: "0"}, keep=True))
        return source.holding(rows.drop(_MOMENT))


def _negatives(rows: DataFrame, described: list[str], count: int, draw: str) -> DataFrame:
    """Returns `count` copies of each row with another item, drawn uniformly from those in the log by the row's time."""
    item = described[0]
    catalogue = (
        rows.where(f"{PROBLEM} IS NULL")
        .groupBy(F.expr(f"{item} AS _item"))
        .agg(F.expr(f"min(struct({_MOMENT}, {', '.join(described)})) AS _drawn"))
        .selectExpr("*", f"row_number() OVER (ORDER BY _drawn.{_MOMENT}, _item) - 1 AS _number")
    )
    # If new items first appear at very many different times, only some of those times are kept. An item may then become
    # available for drawing late, but never early.
    arrivals = catalogue.groupBy(f"_drawn.{_MOMENT}").agg(F.expr("max(_number) + 1 AS items"))
    arrivals = arrivals.selectExpr("*", f"ntile({_MOST_ARRIVALS}) OVER (ORDER BY items) AS tile")
    kept = sql.collect_arrow(arrivals.groupBy("tile").max(_MOMENT, "items"))
    _, moments, items = (np.sort(column.to_numpy()) for column in kept.columns)

    def known(batch: pa.RecordBatch) -> Mapping[str, pa.Array]:
        return {"_known": pa.array(np.append(0, items)[moments.searchsorted(batch[_MOMENT].to_numpy(), "right")])}

    own = with_columns(rows.where(f"{PROBLEM} IS NULL"), known, pa.schema({"_known": pa.int64()}))
    own = own.join(catalogue.drop("_drawn"), F.expr(f"{item} = _item"))
    own = own.selectExpr("*", "_known - int(_number < _known) AS _others").where("_others > 0")
    draws = own.selectExpr("*", f"explode(sequence(1, {count})) AS _draw")
    other = f"pmod({draw}, _others)"
    # The draw skips the row's real item.
    drawn = draws.withColumn("_number", F.expr(f"{other} + int({other} >= _number)"))
    columns = (f"_drawn.{c} AS {c}" if c in described else c for c in map(sql.name, rows.columns))
    return drawn.join(catalogue.select("_number", "_drawn"), "_number").selectExpr(*columns)
