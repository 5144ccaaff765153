"""Writes a retrieval job's catalogue, which holds every item of its log and of its item tables."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkwide import transforms
from sparkwide.config import Source
from sparkwide.dataset.catalogue import (
    COUNTS,
    END,
    FOLDER,
    HALF_LIVES,
    ITEMS,
    KEY,
    CatalogueManifest,
    decayed,
    side_columns,
)
from sparkwide.dataset.encoded import HELD_OUT
from sparkwide.dataset.plan import Plan
from sparkwide.encodings.encoder import Encoder
from sparkwide.errors import DataError
from sparkwide.online.timeline import Timeline, keys_at, moments_at, places_in
from sparkwide.sources.derive import named
from sparkwide.sources.formats import FILE, PROBLEM
from sparkwide.sources.rows import FrameRows
from sparkwide.sources.source import OpenSource
from sparkwide.spark import sql
from sparkwide.spark.arrow import map_batches, map_each, spark_schema, with_columns
from sparkwide.storage.location import Location
from sparkwide.transforms import Context
from sparkwide.transforms.history import HistoryTransform, events_of, history_among
from sparkwide.values.checks import Checks
from sparkwide.values.column import Columns
from sparkwide.values.spelling import Spelling

_LAST = "_sparkwide_last"
_FIGURES = ("events", "users", "followers", "trained", "repeats")
"""A follower is an event after its user's first moment. The last two count only the events before the first cut."""


def write_catalogue(plan: Plan, encoder: Encoder, root: Location) -> CatalogueManifest:
    """Writes the catalogue into `root`, or refuses a log from which no recommendation can be learned."""
    history, timeline = history_among(plan.transforms), events_of(plan.transforms, plan.context)
    assert history.timing
    item, second = history.settings.item, history.timing.second
    cuts = {split: plan.starts[split] for split in HELD_OUT if split in plan.starts}
    cuts[END] = float(np.nextafter(timeline.manifest.end or 0, np.inf))
    day = 86_400 * second if second else plan.span(history.timing.column) / 365 or 1.0
    counter = _Counter(history, timeline, encoder.spellings, list(cuts.values()), day)
    schema = counter.counted(timeline.shard(0)[:0]).schema
    counted = map_each(plan.spark, range(len(timeline.manifest.shards)), counter, schema)
    for _, side in item_tables(plan.context, item):
        own = sql.select(
            side,
            {KEY: KEY, item: f"try_cast({sql.name(item)} AS {spark_schema(schema)[item].dataType.simpleString()})"},
        )
        counted = counted.unionByName(own.where(f"{sql.name(item)} IS NOT NULL"), allowMissingColumns=True)

    newest = {x: f"max_by({sql.name(x)}, coalesce({_LAST}, double('-inf')))" for x in history.described.values()}
    sums = {f"_sparkwide_{name}": f"coalesce(sum(_sparkwide_{name}), 0)" for name in _FIGURES}
    counts = f"array({', '.join(f'coalesce(sum({COUNTS}{n}), 0)' for n in range(len(cuts) * len(HALF_LIVES)))})"
    items = counted.groupBy(KEY).agg(*sql.aliased(**newest, **sums, **{COUNTS: counts}))
    wanted = list(dict.fromkeys([item, *side_columns(encoder, of_item=True)]))
    source = OpenSource(Source(), FrameRows.of(items))
    rows = transforms.for_scoring(plan.transforms, source, plan.context, wanted).rows
    kept = [KEY, COUNTS, *named(wanted, rows.schema.names)]

    def write(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        if found := list(batches):
            whole = pa.Table.from_batches(found).sort_by(KEY)
            with (root / FOLDER / ITEMS).create() as file:
                pq.write_table(whole.select(kept), file)
            taken = np.count_nonzero(whole["_sparkwide_events"])
            yield pa.record_batch([[int(np.sum(whole[x]))] for x in sums] + [[taken]], totals)

    totals = pa.schema(dict.fromkeys([*_FIGURES, "items"], pa.int64()))
    written = map_batches(rows.frame.drop(FILE, PROBLEM).repartition(1), write, [*kept, *sums], totals).collect()
    figures = written[0].asDict() if written else dict.fromkeys(totals.names, 0)
    _refuse_what_teaches_nothing(history, figures)
    share = figures["repeats"] / max(figures["trained"], 1)
    (manifest := CatalogueManifest(item=item, cuts=cuts, day=day, repeat_share=share)).write(root / FOLDER)
    return manifest


def item_tables(context: Context, item: str) -> Iterator[tuple[OpenSource, DataFrame]]:
    """Yields each side table that is joined on the item alone, and its rows with their KEY."""
    for index, settings in enumerate(context.job.join):
        if [column.lower() for column in settings.on] == [item.lower()] and not settings.time:
            side = context.side(f"join[{index}]", settings)
            yield side, _with_key(side.filtered().frame, item, context.spellings(side, named([item], side.columns)))


def _with_key(rows: DataFrame, item: str, spellings: Mapping[str, Spelling]) -> DataFrame:
    def key(batch: pa.RecordBatch) -> Mapping[str, pa.Array]:
        arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
        return {KEY: Columns(arrays, Checks(len(batch)), spellings)[item].keys()}

    return with_columns(rows, key, pa.schema({KEY: pa.int64()})).where(F.col(KEY).isNotNull())


@dataclass(frozen=True)
class _Counter:
    """Sums up one shard of the history's timeline by item."""

    history: HistoryTransform
    timeline: Timeline
    spellings: Mapping[str, Spelling]
    cuts: list[float]
    day: float

    def __call__(self, number: int) -> Iterator[pa.RecordBatch]:
        yield self.counted(self.timeline.shard(number))

    def counted(self, entries: pa.RecordBatch) -> pa.RecordBatch:
        item, places = self.history.settings.item, places_in(entries)
        users, moments = keys_at(places), moments_at(places)
        keys = Columns({item: entries[f"{item}_history"]}, Checks(len(entries)), self.spellings)[item].keys().to_numpy()
        distinct, items = np.unique(keys, return_inverse=True)
        is_first = np.append(True, users[1:] != users[:-1])[: len(users)]
        turns = np.cumsum(is_first) - 1
        _, firsts, pairs = np.unique(turns * len(distinct) + items, return_index=True, return_inverse=True)
        is_trained = moments < self.cuts[0]
        marks = [np.ones(len(users)), is_first, moments > moments[is_first][turns], is_trained]
        marks.append(is_trained & (moments > moments[firsts][pairs]))
        found = {
            f"_sparkwide_{x}": np.bincount(items, own).astype(np.int64) for x, own in zip(_FIGURES, marks, strict=True)
        }
        weights = np.hstack([decayed(cut - moments, self.day) * (moments < cut)[:, None] for cut in self.cuts])
        found |= {f"{COUNTS}{n}": np.bincount(items, own).astype(np.float64) for n, own in enumerate(weights.T)}
        newest = np.lexsort((moments, items))[np.bincount(items).cumsum() - 1]
        described = {column: entries[name].take(newest) for name, column in self.history.described.items()}
        return pa.record_batch({KEY: distinct, _LAST: moments[newest]} | described | found)


def _refuse_what_teaches_nothing(history: HistoryTransform, figures: Mapping[str, int]) -> None:
    settings = history.settings
    if not figures["events"]:  # Encoding will name the rows that are bad.
        return
    if figures["items"] < 2:
        raise DataError(
            f"Every event has the same {settings.item!r}, so there is nothing to choose. Check history.item."
        )
    if figures["users"] == figures["events"]:
        raise DataError(
            f"Each {settings.user!r} has one event only, so nothing shows what a user takes next. Check history.user."
        )
    if not figures["followers"]:
        raise DataError(
            f"Each user's events all have the same {settings.time!r}, so none follows another. Check history.time."
        )
