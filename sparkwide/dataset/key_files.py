"""Writes one file of a partition with its counts, and gathers on the driver what the writing tasks report."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import TypeAdapter
from pyspark.sql import DataFrame

from sparkwide.dataset import recognition
from sparkwide.dataset.batch import PASSTHROUGH
from sparkwide.dataset.key_columns import ARRIVAL, LABEL_HASH, MOMENT, PERIOD, ROW_HASHES, SINCE, KeyFormat
from sparkwide.dataset.parquet import read_file, write_file
from sparkwide.dataset.partition import COUNTS, FOR_TRAINING
from sparkwide.dataset.shuffle import ORDER
from sparkwide.dataset.survey import Survey
from sparkwide.dataset.totals import Totals
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.errors import SparkwideError
from sparkwide.storage.location import Location
from sparkwide.values.lists import lengths_of, lists_of
from sparkwide.values.text import hashes

COUNTED = pa.schema({"feature": pa.string(), "key": pa.int64(), "value": pa.string(), "count": pa.int64()})
REPORTS = pa.schema({"partition": pa.int32(), "order": pa.int32(), "report": pa.binary(), "sample": pa.binary()})

Values = Mapping[str, tuple[pa.Array, pa.Array]]
"""Some keys and their values, by the stored name of the feature that owns them."""


@dataclass
class Report:
    """What some tasks have written into a partition."""

    totals: dict[str, Totals] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    """The number of rows read, by destination."""
    survey: Survey = field(default_factory=Survey)

    def sent(self, order: int, partition: int = 0, sample: pa.Table | None = None) -> pa.RecordBatch:
        """Returns the report as a row of REPORTS. Reports are added up by their `order`."""
        hashes = np.column_stack(sample.columns).tobytes() if sample else b""
        return pa.record_batch([[partition], [order], [TypeAdapter(Report).dump_json(self)], [hashes]], REPORTS)

    def add(self, other: "Report") -> None:
        for split, totals in other.totals.items():
            self.totals.setdefault(split, Totals()).add(totals)
        for destination, count in other.counts.items():
            self.counts[destination] = self.counts.get(destination, 0) + count
        self.survey.add(other.survey)

    def confirm(self, root: Location, splits: Iterable[str]) -> None:
        """Checks that the driver sees each reported file, and deletes the drafts that killed attempts have left."""
        for split in splits:
            (root / split).make_folder()
            found = {file.location.name: file.size for file in (root / split).files()}
            for file in self.totals.get(split, Totals()).files:
                if found.pop(file.name, None) != file.size:
                    raise SparkwideError(
                        f"{root / split / file.name} is not as its task wrote it. Do all executors share it?"
                    )
            for name in found:
                (root / split / name).delete()


def collected(reports: DataFrame) -> tuple[dict[int, Report], pa.Table]:
    """Runs the tasks, and returns their reports by partition, and their sample of the rows' hashes."""
    found, samples, read = defaultdict[int, Report](Report), [], TypeAdapter(Report).validate_json
    for partition, _, report, sample in sorted(reports.collect(), key=lambda row: row["order"]):
        found[partition].add(read(report))
        samples.append(pa.table(list(np.frombuffer(sample, np.int64).reshape(-1, 4).T), recognition.SCHEMA))
    return found, recognition.merged(samples)


def write_keys(file: Location, keys: KeyFormat, batches: Iterable[pa.RecordBatch], known: Values) -> Totals:
    """Writes rows of tokens into a split's folder, with texts as their keys, and returns their totals.

    If the rows hold keys already, `known` has the values that go into the counts.
    """
    encoder, split, totals, counts = keys.encoder, file.parent.name, Totals(), list[pa.RecordBatch]()
    outcomes = [name for t in encoder.targets for name in (t.stored, t.stored_weight)] + [*encoder.batching.COLUMNS]
    has_late_labels = any(target.time for target in encoder.targets)
    optional = [PASSTHROUGH, PERIOD, *ROW_HASHES, LABEL_HASH, SINCE, *[MOMENT, ARRIVAL] * has_late_labels]
    fillers = {f.stored: f.MISSING_KEY for f in encoder.features if f.name in keys.needs and f.fills_keys}

    def stored(rows: pa.RecordBatch) -> pa.RecordBatch:
        columns = dict(zip(rows.schema.names, rows.columns, strict=True))
        for name, key in fillers.items():
            if ORDER not in columns and columns[name].type == pa.int64():  # These rows have been stored before.
                columns[name] = pc.if_else(pc.equal(columns[name], key), None, columns[name])
        for feature in keys.needing("vocabulary", "exact distinct"):
            columns[feature.stored], counted = _keyed(keys, feature, columns[feature.stored], known)
            counts.extend([counted] * (split in FOR_TRAINING))
        for target in encoder.targets:
            if target.stored not in keys.keyed:
                columns[target.stored] = target.encode(columns[target.stored])
            columns[target.stored_weight] = columns[target.stored_weight].cast(pa.float32(), safe=False)
        own = Totals.of(keys, pa.record_batch(columns))
        own.digest = int(columns[ORDER if ORDER in columns else ROW_HASHES[0]].to_numpy().view(np.uint64).sum())
        totals.add(own)
        columns |= {name: columns[name].fill_null(key) for name, key in fillers.items()}
        return pa.record_batch({x: columns[x] for x in (*outcomes, *encoder.stored_columns, *optional) if x in columns})

    never_null = {*outcomes, *encoder.stored_columns, *ROW_HASHES, LABEL_HASH} - {*keys.keyed} | {*fillers}
    totals.files += filter(None, [write_file(file, map(stored, batches), never_null)])
    if any(map(len, counts)):
        with counts_of(file).create() as sink:
            pq.write_table(pa.Table.from_batches(counts), sink, use_dictionary=["feature"], write_page_checksum=True)
    return totals


def counts_of(file: Location) -> Location:
    return file.parent.parent / COUNTS / file.parent.name / file.name


def values_beside(file: Location) -> Values:
    """Returns the keys and values that were counted in a file."""
    if not counts_of(file).exists():
        return {}
    counts = pa.Table.from_batches(read_file(counts_of(file)))
    each = {x: counts.filter(pc.equal(counts["feature"], x)) for x in counts["feature"].unique().to_pylist()}
    return {name: (own["key"].combine_chunks(), own["value"].combine_chunks()) for name, own in each.items()}


def _keyed(keys: KeyFormat, feature: FeatureSpec, tokens: pa.Array, known: Values) -> tuple[pa.Array, pa.RecordBatch]:
    """Returns a feature's tokens as keys, and their counts. A private feature's values are left out of those."""
    owner = keys.encoder.by_name[feature.owner]
    distinct = (tokens.flatten() if feature.is_bag else tokens).dictionary_encode()
    found, values = distinct.dictionary, pa.nulls(len(distinct.dictionary), pa.string())
    if found.type == pa.string():
        found, values = hashes(found), found
    elif owner.stored in known:
        values = known[owner.stored][1].take(pc.index_in(found, known[owner.stored][0]))
    if keys.encoder.is_private(owner):
        values = pa.nulls(len(found), pa.string())
    counts = np.bincount(distinct.indices.drop_null().to_numpy(), minlength=len(found))
    column = found.take(distinct.indices)
    counted = pa.record_batch([pa.repeat(owner.stored, len(found)), found, values, counts], COUNTED)
    return lists_of(lengths_of(tokens), column) if feature.is_bag else column, counted
