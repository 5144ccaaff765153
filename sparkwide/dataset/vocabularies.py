"""Fits all vocabularies in one Spark job, either from scratch or by continuing those of an earlier model.

The counts are shuffled by ranges of keys, so that many tasks add them up and pick their best values. A last task for
each feature then chooses among those, and never holds much more than `max_size` values. Spark moves the entries as
binary blocks, and never looks at one.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from sparkwide.dataset.admission import CANDIDATES, Admission
from sparkwide.dataset.key_files import COUNTED
from sparkwide.dataset.parent import Parent
from sparkwide.dataset.parquet import read_file
from sparkwide.dataset.shuffle import routes_for
from sparkwide.encodings.continuing import predecessors
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.onehot import OneHot
from sparkwide.encodings.vocabulary import FIRST_KNOWN_ID, SCHEMA, Vocabularies, folder_of, write_vocabulary
from sparkwide.spark import session
from sparkwide.spark.arrow import as_binary, map_batches, map_each
from sparkwide.storage.location import File, Location
from sparkwide.values.text import hashes

_COUNT_BLOCKS = pa.schema({"route": pa.int32(), "range": pa.int32(), "rows": pa.binary()})
_CANDIDATE_BLOCKS = pa.schema({"feature": pa.string(), "rows": pa.binary()})
_SIZES = pa.schema({"feature": pa.string(), "size": pa.int64()})
_LEAST_BYTES_A_RANGE, _MOST_BYTES_A_RANGE, _BYTES_AN_ENTRY = 4 << 20, 64 << 20, 24


def fit_vocabularies(
    spark: SparkSession, counts: Sequence[File], encoder: Encoder, root: Location, parent: Parent | None
) -> dict[str, int]:
    """Writes the vocabularies under `root`, and returns their sizes by stored name. `counts` are files of COUNTED."""
    owners = [f for f in encoder.owners if isinstance(f, OneHot)]
    sizes = {f.stored: write_vocabulary(folder_of(root, f.stored), _given(f, encoder)) for f in owners if f.vocabulary}
    if not (fitted := [f for f in owners if not f.vocabulary]):
        return sizes

    size = sum(file.size for file in counts) + _BYTES_AN_ENTRY * sum(f.buckets for f in fitted)
    ranges = 1 + size // _MOST_BYTES_A_RANGE
    if size > 2 * _LEAST_BYTES_A_RANGE:
        ranges = max(ranges, min(size // _LEAST_BYTES_A_RANGE, session.parallelism(spark)))
    known = {}
    if parent:
        before = predecessors(encoder, parent.manifest.encoder)
        known = {f.stored: folder_of(parent.root, before[f.name].stored) for f in fitted if f.buckets}
    fitter = _Fitter(
        admissions={f.stored: Admission(f, encoder.run) for f in fitted},
        private={f.stored for f in fitted if encoder.is_private(f)},
        known=Vocabularies(known),
        routes=routes_for(spark, ranges),
        root=root,
    )
    blocks = map_each(spark, [file.location for file in counts] or [None], fitter.by_range, _COUNT_BLOCKS)
    blocks = map_batches(blocks.repartition(ranges, "route"), fitter.candidates, ["range", "rows"], _CANDIDATE_BLOCKS)
    in_order = blocks.repartition(ranges, "feature").sortWithinPartitions("feature")
    return sizes | dict(map(tuple, map_batches(in_order, fitter.write, _CANDIDATE_BLOCKS.names, _SIZES).collect()))


def _given(owner: OneHot, encoder: Encoder) -> pa.Table:
    values = owner.token(encoder.values_of(owner, pa.array(owner.vocabulary))).drop_null().unique()
    ids, runs = np.arange(len(values)) + FIRST_KNOWN_ID, np.zeros(len(values), int)
    return pa.table([hashes(values), ids, values, runs, runs], SCHEMA.names).sort_by("key")


@dataclass(frozen=True)
class _Fitter:
    """Holds the three steps that the tasks run. Features go by their stored names."""

    admissions: Mapping[str, Admission]
    private: set[str]
    known: Vocabularies
    routes: Sequence[int]
    root: Location

    def by_range(self, file: Location | None) -> Iterator[pa.RecordBatch]:
        """Yields a file's counts as a block for each range. Every range gets one, since it may have known values."""
        counts = pa.concat_batches([pa.RecordBatch.from_pylist([], COUNTED), *(read_file(file) if file else ())])
        owners = self._first_keys().searchsorted(np.asarray(counts["key"]), "right") - 1
        for number, (route, own) in enumerate(
            zip(self.routes, _divided(counts, owners, len(self.routes)), strict=True)
        ):
            yield pa.record_batch([[route], [number], as_binary(own.serialize())], _COUNT_BLOCKS)

    def candidates(self, blocks: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        arrived, first_keys = defaultdict(list), self._first_keys().tolist()
        for number, counts in _unpacked(blocks, COUNTED):
            arrived[number].append(counts)
        for number, parts in arrived.items():
            counts, last_key = pa.concat_batches(parts), [*first_keys, 2**63][number + 1] - 1
            in_range = (pc.field("key") >= first_keys[number]) & (pc.field("key") <= last_key)
            owners = np.asarray(pc.index_in(counts["feature"], pa.array(self.admissions.keys())).fill_null(-1))
            for name, own in zip(self.admissions, _divided(counts, owners, len(self.admissions)), strict=True):
                found = self.admissions[name].candidates(pa.table(own), self.known.read(name, SCHEMA.names, in_range))
                for batch in filter(len, found.to_batches()):
                    yield pa.record_batch([[name], as_binary(batch.serialize())], _CANDIDATE_BLOCKS)

    def write(self, blocks: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for name, parts in groupby(_unpacked(blocks, CANDIDATES), lambda part: part[0]):
            admission, admitted = self.admissions[name], CANDIDATES.empty_table()
            for _, candidates in parts:
                admitted = admission.best(pa.concat_tables([admitted, pa.table(candidates)]))
            entries = admission.entries(admitted.combine_chunks())
            if name in self.private:
                entries = entries.drop_columns("value").append_column("value", pa.nulls(len(entries), pa.string()))
            yield pa.record_batch([[name], [write_vocabulary(folder_of(self.root, name), entries)]], _SIZES)

    def _first_keys(self) -> np.ndarray:
        return np.array([2**64 * number // len(self.routes) - 2**63 for number in range(len(self.routes))], np.int64)


def _divided(rows: pa.RecordBatch, owners: np.ndarray, count: int) -> Iterator[pa.RecordBatch]:
    """Yields the rows of each owner from 0 to `count`."""
    order = np.argsort(owners, kind="stable")
    return (rows.take(order[start:stop]) for start, stop in pairwise(owners[order].searchsorted(np.arange(count + 1))))


def _unpacked(blocks: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[tuple[Any, pa.RecordBatch]]:
    for batch in blocks:
        for label, rows in zip(batch[0].to_pylist(), batch["rows"], strict=True):
            yield label, pa.ipc.read_record_batch(rows.as_buffer(), schema)
