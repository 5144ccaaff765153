"""Writes timelines. Spark sorts the entries into ranges of key and time, and each task writes one range as a shard."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkwide.online.lookup import PASSING, Lookup
from sparkwide.online.timeline import PLACE, TOTAL, Shard, Timeline, write_shard
from sparkwide.spark import sql
from sparkwide.spark.arrow import map_batches, map_each, schema_of
from sparkwide.storage.location import Location
from sparkwide.values.types import plain, plain_type

SHARD_ENTRIES = 2_000_000
_TURN = f"{PASSING}turn"
_SHARDS = pa.schema({"shard": pa.string()})


def write_shards(lookup: Lookup, entries: DataFrame, count: int, root: Location, *, splits_ties: bool) -> list[Shard]:
    """Writes about `count` entries. With `splits_ties`, even those of one key and time may go to several tasks."""
    schema = schema_of(entries)
    ties = sorted((x.name for x in schema if not pa.types.is_nested(x.type)), key=lambda x: not x.startswith(PASSING))
    order = [F.expr(sql.name(x)).asc_nulls_last() for x in dict.fromkeys([PLACE, *[_TURN] * (_TURN in ties), *ties])]
    if count > SHARD_ENTRIES:
        entries = entries.repartitionByRange(-(-count // SHARD_ENTRIES), *(order if splits_ties else order[:1]))
    in_order = (entries if count > SHARD_ENTRIES else entries.coalesce(1)).sortWithinPartitions(*order)

    def write(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        if whole := [batch for batch in batches if len(batch)]:
            yield _written(lookup, pa.concat_batches(whole), root, TaskContext.get().partitionId())  # type: ignore[union-attr]

    written = _collected(map_batches(in_order, write, schema.names, _SHARDS))
    return written or _parsed(_written(lookup, pa.RecordBatch.from_pylist([], schema), root, 0)[0].to_pylist())


def write_newest(
    spark: SparkSession,
    lookup: Lookup,
    timeline: Timeline,
    horizon: float | None,
    unread: Collection[str],
    root: Location,
) -> None:
    """Writes the part of a timeline that rows from `horizon` on need, without the `unread` columns."""

    def write(number: int) -> Iterator[pa.RecordBatch]:
        entries = _needed(lookup, timeline, horizon, number).drop_columns(list(unread))
        yield _written(lookup, entries, root, number)

    if len(numbers := range(len(timeline.manifest.shards))) > 1:
        shards = _collected(map_each(spark, numbers, write, _SHARDS))
    else:  # One shard is bounded, and takes less time than starting a task.
        shards = _parsed(next(write(0))[0].to_pylist())
    shards = [shard for shard in shards if shard.entries] or shards[:1]
    timeline.manifest.changed(shards=shards, horizon=horizon, days={}, ends={}).write(root)


def entries_of(
    spark: SparkSession, lookup: Lookup, timeline: Timeline, horizon: float | None, schema: pa.Schema
) -> DataFrame:
    """Returns the entries that rows from `horizon` on need, in the types of `schema`, to be merged with new ones."""
    stored = pa.schema([field for field in schema if not field.name.startswith(PASSING)])
    starts = np.cumsum([0, *(shard.entries for shard in timeline.manifest.shards)]).tolist()

    def read(number: int) -> Iterator[pa.RecordBatch]:
        entries = _needed(lookup, timeline, horizon, number).select(stored.names).cast(stored)
        yield from pa.table(
            entries.append_column(_TURN, pa.array(starts[number] + np.arange(len(entries))))
        ).to_batches(1 << 16)

    return map_each(spark, range(len(starts) - 1), read, stored.append(pa.field(_TURN, pa.int64())))


def sendable(schema: pa.Schema) -> pa.Schema:
    """Returns the schema of some entries in the types in which they pass through Spark."""
    return pa.schema((x.name, pa.string() if pa.types.is_null(x.type) else plain_type(x.type)) for x in schema)


def _needed(lookup: Lookup, timeline: Timeline, horizon: float | None, number: int) -> pa.RecordBatch:
    entries = timeline.shard(number)
    entries = entries.drop_columns([name for name in entries.schema.names if name.startswith(TOTAL)])
    return entries if horizon is None else entries.filter(lookup.needed(entries, horizon))


def _written(lookup: Lookup, entries: pa.RecordBatch, root: Location, number: int) -> pa.RecordBatch:
    columns = {name: plain(entries[name]) for name in entries.schema.names if name != PLACE}
    finished = lookup.finished(pa.record_batch({PLACE: entries[PLACE].cast(pa.binary(16))} | columns))
    return pa.record_batch([[write_shard(root / f"part-{number:05d}.arrow", finished).model_dump_json()]], _SHARDS)


def _collected(reports: DataFrame) -> list[Shard]:
    return _parsed(report for (report,) in reports.collect())


def _parsed(reports: Iterable[str]) -> list[Shard]:
    return sorted(map(Shard.model_validate_json, reports), key=lambda shard: shard.name)
