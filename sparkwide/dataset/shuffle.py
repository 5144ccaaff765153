"""Shuffles prepared rows, with a result that depends on the rows alone and not on how they were read.

A row's hash decides its shard. A reading task packs its rows for each shard into one binary value, so Spark shuffles
a few large values and never looks at a row. A writing task then sorts its shard by hash, and permutes it by the seed.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import TypeAdapter
from pyspark.sql import DataFrame, SparkSession

from sparkwide.config import Job
from sparkwide.dataset.batch import PASSTHROUGH
from sparkwide.dataset.encoded import DEFERRED, DESTINATIONS, DROPPED, HELD_OUT, SPLITS
from sparkwide.dataset.preparing import Prepared, Preparer
from sparkwide.dataset.survey import Survey
from sparkwide.encodings.encoder import Encoder
from sparkwide.spark.arrow import as_binary
from sparkwide.values.types import plain

ORDER = "_sparkwide_order"
SHUFFLE_BLOCKS = pa.schema(
    {
        "route": "int32",
        "shard": "int32",
        "destination": "string",
        "count": "int64",
        "schema": "binary",
        "rows": "binary",
    }
)
_COPIES, _SURVEY = "_sparkwide_copies", "survey"
_ROWS_A_SHARD, _VALUES_A_SHARD, _MOST_SHARDS = 500_000, 25_000_000, 20_000
_ITEMS_A_BAG = 20  # This is a guess at a bag's length, for when the job sets no limit.
_HELD_BYTES = 64 << 20
_MANY_COPIES = 16

Prepare = Callable[[Preparer, pa.RecordBatch], tuple[Prepared, Survey]]


def shards_for(rows: int, encoder: Encoder) -> int:
    """Returns the number of shards for this many rows.

    It must not depend on the number of cores, because it shapes the order of the rows and so the model.
    """
    values = sum((f.max_length or _ITEMS_A_BAG) if f.is_bag else f.width for f in encoder.features)
    each = min(_ROWS_A_SHARD, max(_VALUES_A_SHARD // values, 1))
    return min(max(-(-rows // each), min(rows // 50_000, 4), 1), _MOST_SHARDS)


def routes_for(spark: SparkSession, shards: int) -> list[int]:
    """Returns a routing number for each shard, chosen so that Spark sends each shard to a different task.

    If Spark partitioned by the shards' numbers, some tasks would get several shards and others none.
    """
    if shards == 1:
        return [0]
    (tasks,) = spark.sql(f"SELECT transform(sequence(0, {30 * shards}), x -> pmod(hash(x), {shards}))").collect()[0]
    return np.resize(np.unique(tasks, return_index=True)[1], shards).tolist()


def shuffled(blocks: Sequence[DataFrame], shards: int) -> DataFrame:
    return reduce(DataFrame.union, blocks).repartition(shards, "route")


def packed(
    preparer: Preparer, prepare: Prepare, routes: Sequence[int], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Packs raw batches into SHUFFLE_BLOCKS in a reading task. Rows that are dropped or rejected are only counted."""
    held: dict[str, list[pa.RecordBatch]] = defaultdict(list)
    size, survey = 0, Survey()
    for batch in filter(len, batches):
        prepared, noticed = prepare(preparer, batch)
        survey.add(noticed)
        rows = pa.record_batch(prepared.tokens | {ORDER: preparer.order(batch, prepared)})
        for number in np.flatnonzero(counts := np.bincount(prepared.destinations)):
            destination, chosen = DESTINATIONS[number], rows
            if destination not in SPLITS:
                yield _shuffle_block(routes, 0, destination, counts[number], None)
                continue
            if destination in HELD_OUT and preparer.passthrough:
                fields = [_carried(preparer, prepared, batch, column) for column in preparer.passthrough]
                chosen = rows.append_column(PASSTHROUGH, pa.StructArray.from_arrays(fields, preparer.passthrough))
            held[destination].append(
                chosen if counts[number] == len(batch) else chosen.filter(prepared.destinations == number)
            )
        for deferred in _deferred(preparer, prepare, batch, prepared) if preparer.recognized_by else ():
            held[DEFERRED].append(deferred)
        if (size := size + rows.get_total_buffer_size()) > _HELD_BYTES:
            yield from _sent(held, routes)
            size = 0
    yield from _sent(held, routes)
    yield pa.record_batch(
        [routes[:1], [0], [_SURVEY], [0], [None], [TypeAdapter(Survey).dump_json(survey)]], SHUFFLE_BLOCKS
    )


def _deferred(
    preparer: Preparer, prepare: Prepare, batch: pa.RecordBatch, prepared: Prepared
) -> Iterator[pa.RecordBatch]:
    """Yields the rows that this run does not learn, prepared again as training rows for a later run.

    They differ from held-out rows in their weights, and in any column that is known only in training.
    """
    unlearned = np.isin(prepared.destinations, [DESTINATIONS.index(name) for name in (*HELD_OUT, DROPPED)])
    if unlearned.any():
        preparer, batch = replace(preparer, destination=DEFERRED, passthrough=()), batch.filter(unlearned)
        prepared, _ = prepare(preparer, batch)
        rows = pa.record_batch(prepared.tokens | {ORDER: preparer.order(batch, prepared)})
        yield from filter(len, [rows.filter(prepared.destinations == DESTINATIONS.index(DEFERRED))])


def _carried(preparer: Preparer, prepared: Prepared, batch: pa.RecordBatch, column: str) -> pa.Array:
    """Returns a raw column to store with the held-out rows.

    Metrics only need to tell groups apart, so a group that is neither a key nor a slice is stored as its hash.
    """
    is_shown = column.lower() in map(str.lower, (*preparer.job.held_out_keys, *preparer.job.evaluate.slices))
    return plain(batch[column]) if is_shown else prepared.columns[column].keys()


def _sent(held: dict[str, list[pa.RecordBatch]], routes: Sequence[int]) -> Iterator[pa.RecordBatch]:
    while held:
        destination, batches = held.popitem()
        rows = _sorted_with_counts(pa.concat_batches(batches))
        shards = (rows[ORDER].to_numpy() >> np.uint64(32)) * np.uint64(len(routes)) >> np.uint64(32)
        for shard, (start, stop) in enumerate(pairwise(shards.searchsorted(np.arange(len(routes) + 1, dtype="u8")))):
            if len(part := rows.slice(start, stop - start)):
                yield _shuffle_block(routes, shard, destination, pc.sum(part[_COPIES]).as_py(), part)


def _sorted_with_counts(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Sorts the rows by hash, and replaces a row that recurs often with one copy and a count.

    Otherwise the copies could fill the memory of their shard's task.
    """
    order = np.argsort(hashes := rows[ORDER].to_numpy())
    starts = np.flatnonzero(np.append(True, np.diff(hashes[order]) != 0))
    lengths = np.diff(starts, append=len(rows))
    copies = np.repeat(lengths < _MANY_COPIES, lengths).astype(np.int32)
    copies[starts] = np.where(lengths < _MANY_COPIES, 1, lengths)
    return rows.take(order[copies > 0]).append_column(_COPIES, pa.array(copies[copies > 0]))


def _shuffle_block(
    routes: Sequence[int], shard: int, destination: str, count: int, rows: pa.RecordBatch | None
) -> pa.RecordBatch:
    contents = (
        [pa.nulls(1, pa.binary())] * 2 if rows is None else [as_binary(x.serialize()) for x in (rows.schema, rows)]
    )
    return pa.record_batch([[routes[shard]], [shard], [destination], [count], *contents], SHUFFLE_BLOCKS)


@dataclass(frozen=True)
class Shard:
    """Holds everything that a writing task has received for one shard."""

    number: int
    counts: dict[str, int]
    """The number of rows, by destination."""
    arrived: dict[str, list[pa.RecordBatch]]
    """The batches of rows, by split."""
    survey: Survey = field(default_factory=Survey)

    @classmethod
    def each(cls, blocks: Iterable[pa.RecordBatch]) -> Iterable["Shard"]:
        shards: dict[int, Shard] = {}
        for batch in blocks:
            for label, payload in zip(batch.drop_columns("rows").to_pylist(), batch["rows"], strict=True):
                shard = shards.setdefault(label["shard"], cls(label["shard"], defaultdict(int), defaultdict(list)))
                if label["destination"] == _SURVEY:
                    shard.survey.add(TypeAdapter(Survey).validate_json(payload.as_py()))
                    continue
                shard.counts[label["destination"]] += label["count"]
                if payload.is_valid:
                    schema = pa.ipc.read_schema(pa.py_buffer(label["schema"]))
                    shard.arrived[label["destination"]].append(pa.ipc.read_record_batch(payload.as_buffer(), schema))
        return shards.values()

    def rows(
        self, split: str, job: Job, encoder: Encoder, left_out: Callable[[pa.RecordBatch, np.ndarray], None]
    ) -> Iterator[pa.RecordBatch]:
        """Yields a split's rows in their final order, and samples them if they are for training.

        Copies of a row are sampled and positioned independently of each other. `left_out` is told which of the shard's
        rows the sample does not take.
        """
        if not self.arrived[split]:
            return
        rows = pa.concat_batches(self.arrived.pop(split))
        by_key, copies = np.argsort(rows[ORDER].to_numpy()), rows[_COPIES].to_numpy()
        random = np.random.default_rng([job.seed, self.number, DESTINATIONS.index(split)])
        for taken in encoder.batching.orders(rows, by_key, copies, random, 2 * max(len(rows), _ROWS_A_SHARD)):
            if split not in HELD_OUT and job.sample.differing("train", "negatives"):
                labels = rows[encoder.target.stored].to_numpy(zero_copy_only=False)
                kept = np.where(labels[taken] == 0, job.sample.negatives, 1)
                is_taken = random.random(len(taken)) < job.sample.train * kept
                left_out(rows, taken[~is_taken])
                taken = taken[is_taken]
            if len(taken):
                yield rows.drop_columns(_COPIES).take(taken)
