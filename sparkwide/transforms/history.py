"""Turns an event log into rows with histories. A history holds only strictly earlier events, so nothing leaks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkwide.config import History, Job
from sparkwide.encodings.resolve import find_column
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.errors import JobError
from sparkwide.sources.derive import named
from sparkwide.sources.formats import PROBLEM
from sparkwide.sources.rows import columns_of
from sparkwide.sources.source import OpenSource
from sparkwide.spark import sql
from sparkwide.spark.arrow import with_columns
from sparkwide.transforms.transform import Request, Transform

_MOMENT, _USER, _EVENTS, _TURN = "_sparkwide_moment", "_sparkwide_user", "_sparkwide_events", "_sparkwide_turn"
_MOST_ARRIVALS = 100_000


class Histories(Transform):
    """Gives each event the same user's strictly earlier events, as a list for the item and for each attribute.

    Example:
        [history]
        user = "user"
        item = "item"
        time = "time"

    A row to score gets its user's events from the job's input, and is no event itself.
    """

    READS_LOG = True

    kind: str = "history"
    settings: History
    label: str = ""
    """The column that marks real events, if `settings` asks for negatives."""
    seed: int = 0

    @classmethod
    def of(cls, job: Job, sources: Sequence[OpenSource]) -> Self | None:
        if not (history := job.history):
            return None
        makes = {f"{column}_history": None for column in (history.item, *history.attributes)}
        return cls(makes=makes, settings=history, label=job.label.column, seed=job.seed)

    @property
    def reads(self) -> list[str]:
        return [self.settings.user, self.settings.item, self.settings.time, *self.settings.attributes]

    def for_training(self, source: OpenSource) -> OpenSource:
        numeric_time = source.is_numeric(source.rows, self.settings.time)
        return source.holding(with_histories(source.rows.frame, self.settings, numeric_time, self.label, self.seed))

    def for_scoring(self, source: OpenSource, request: Request) -> OpenSource:
        if request.log is None:
            return source
        return source.holding(with_histories_from(self._events(request.log), self._events(source), self.settings))

    def adjusted(self, feature: FeatureSpec) -> FeatureSpec:
        """A history that is passed to the model later must be cut to the same length as in training."""
        longest = self.settings.max_length
        if feature.is_bag and named(feature.columns[:1], self.makes):
            return feature.changed(max_length=min(feature.max_length or longest, longest))
        return feature

    def _events(self, source: OpenSource) -> "Events":
        time = self.settings.time
        return Events(source.rows.frame, bool(named([time], source.columns)) and source.is_numeric(source.rows, time))


@dataclass(frozen=True)
class Events:
    """Rows that each have a user, an item and a time."""

    frame: DataFrame
    numeric_time: bool

    def timed(self, settings: History, *, may_lack_time: bool = False) -> DataFrame:
        """Returns the rows with their moments. A row that lacks its user, its item or its time has a problem.

        With `may_lack_time`, rows that have no time column come after every event.
        """
        names, numeric = self.frame.columns, self.numeric_time
        user, item = (find_column(column, names, "history") for column in (settings.user, settings.item))
        is_timeless = may_lack_time and not named([settings.time], names)
        time = None if is_timeless else find_column(settings.time, names, "history")

        def timed(batch: pa.RecordBatch) -> Mapping[str, pa.Array]:
            columns = columns_of(batch)
            moments = columns[time].moments(numeric=numeric) if time else pa.array(np.full(len(batch), np.inf))
            for column in (columns[user], columns[item]):
                column.flag(column.values.is_null(), "which an event must have")
            return {_MOMENT: moments, PROBLEM: columns.checks.as_array()}

        return with_columns(self.frame, timed, pa.schema({_MOMENT: pa.float64(), PROBLEM: pa.string()}))


def with_histories(
    events: DataFrame, settings: History, numeric_time: bool, label: str = "", seed: int = 0
) -> DataFrame:
    """Returns the events, each with the same user's earlier events in its `<column>_history` columns.

    If `label` is given and `settings` asks for negatives, each event gets the label 1, and its negatives get 0.
    """
    user, item, time, *attributes = (
        find_column(column, events.columns, "history")
        for column in (settings.user, settings.item, settings.time, *settings.attributes)
    )
    events = Events(events, numeric_time).timed(settings)
    rows = _with_earlier_events(events, settings, user, [item, *attributes])
    if label and settings.negatives:
        if label.lower() in map(str.lower, rows.columns):
            raise JobError(f"history.negatives makes the label, but the data has a column {label!r}. Name another.")
        draw = f"xxhash64({seed}, {', '.join(map(sql.name, (user, time, item)))}, _draw)"
        negatives = _negatives(rows, events, list(map(sql.name, (item, *attributes))), settings.negatives, draw)
        rows = sql.select(rows, {label: "1"}, keep=True).union(sql.select(negatives, {label: "0"}, keep=True))
    return rows.drop(_MOMENT)


def with_histories_from(log: Events, candidates: Events, settings: History) -> DataFrame:
    """Returns the candidates, each with its user's earlier events from `log`. No candidate is part of a history."""
    described = [find_column(x, log.frame.columns, "history") for x in (settings.item, *settings.attributes)]
    event = f"struct({', '.join(map(sql.name, described))})"
    in_order = f"PARTITION BY {_USER} ORDER BY {_MOMENT}, {event}"
    so_far = f"collect_list({event}) OVER ({in_order} ROWS {settings.max_length - 1} PRECEDING)"
    events = _with_user(log.timed(settings, may_lack_time=True), settings).where(f"{PROBLEM} IS NULL")
    events = events.selectExpr(_USER, _MOMENT, f"{so_far} AS {_EVENTS}", f"row_number() OVER ({in_order}) AS {_TURN}")
    # A candidate has no turn, so it comes before the events of its own moment, and does not see them.
    asked = _with_user(candidates.timed(settings, may_lack_time=True), settings)
    both = asked.unionByName(events, allowMissingColumns=True)
    earlier = f"PARTITION BY {_USER} ORDER BY {_MOMENT}, {_TURN} NULLS FIRST ROWS UNBOUNDED PRECEDING"
    latest = f"coalesce(last({_EVENTS}, true) OVER ({earlier}), array())"
    rows = both.withColumn(_EVENTS, F.expr(latest)).where(f"{_TURN} IS NULL")
    histories = {f"{column}_history": f"{_EVENTS}.{sql.name(column)}" for column in described}
    return sql.select(rows, histories, keep=True).drop(_USER, _MOMENT, _EVENTS, _TURN)


def _with_user(rows: DataFrame, settings: History) -> DataFrame:
    """Adds each user's canonical text, by which two sources agree on a user whatever their types are."""
    user = settings.user
    return with_columns(rows, lambda batch: {_USER: columns_of(batch)[user].texts()}, pa.schema({_USER: pa.binary()}))


def _with_earlier_events(events: DataFrame, settings: History, user: str, described: list[str]) -> DataFrame:
    # Each event takes the window that ends before the user's first event at the same time, so ties never see
    # each other, and no window is longer than max_length however active the user is.
    whose = f"PARTITION BY {sql.name(user)}, {PROBLEM} IS NULL"
    event = f"struct({', '.join(map(sql.name, described))})"
    in_order = f"{whose} ORDER BY {_MOMENT}, {event}"
    before = f"collect_list({event}) OVER ({in_order} ROWS BETWEEN {settings.max_length} PRECEDING AND 1 PRECEDING)"
    numbered = events.selectExpr("*", f"{before} AS _before", f"row_number() OVER ({in_order}) AS _turn")
    earlier = numbered.withColumn("_before", F.expr(f"min_by(_before, _turn) OVER ({whose}, {_MOMENT})"))
    histories = {f"{column}_history": f"_before.{sql.name(column)}" for column in described}
    long_enough = earlier.where(f"size(_before) >= {settings.min_length} OR {PROBLEM} IS NOT NULL")
    return sql.select(long_enough, histories, keep=True).drop("_before", "_turn")


def _negatives(rows: DataFrame, events: DataFrame, described: list[str], count: int, draw: str) -> DataFrame:
    """Returns `count` copies of each row with another item, drawn uniformly from those in the log by the row's time."""
    item = described[0]
    catalogue = (
        events.where(f"{PROBLEM} IS NULL")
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
