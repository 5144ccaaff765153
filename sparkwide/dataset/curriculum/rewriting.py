"""Makes a partition from another one's files, without the source: with other features, or with only some rows."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from sparkwide.dataset.curriculum.shelf import Shelf
from sparkwide.dataset.encoded import SPLITS
from sparkwide.dataset.key_columns import SINCE, KeyFormat
from sparkwide.dataset.key_files import REPORTS, Report, collected, values_beside, write_keys
from sparkwide.dataset.parquet import read_file
from sparkwide.dataset.partition import SAMPLE, UNSAMPLED, Partition
from sparkwide.encodings.encoder import encoded
from sparkwide.encodings.vocabulary import Vocabularies
from sparkwide.spark.arrow import map_batches, map_each
from sparkwide.storage.fingerprints import fingerprint
from sparkwide.storage.location import Location
from sparkwide.values.checks import Checks

CHOSEN = ("file", "split", "positions", "since")
"""The columns that say which rows of a file go to which split, each row with its SINCE. `file` indexes a list."""


@dataclass(frozen=True)
class SourceFile:
    partition: int
    location: Location


def adapted(spark: SparkSession, keys: KeyFormat, shelf: Shelf, date: str, partition: Partition) -> Partition:
    """Returns the partition as the shelf holds it for these features. Where it lacks one, the values are missing."""
    before = partition.manifest
    if before.columns == keys.columns and shelf.holds(partition):
        return partition
    name = fingerprint(before.fingerprint, keys.columns)
    if found := Partition.find(folder := shelf.folder(date, name)):
        return found
    with shelf.adding(folder) as draft:
        files = [file.location for split in before.totals if split != UNSAMPLED for file in partition.files(split)]
        tasks = map_each(spark, list(enumerate(files)), partial(_adapt, keys, before.columns, draft), REPORTS)
        report = collected(tasks)[0][0]
        report.confirm(draft, report.totals)
        for kept in (SAMPLE, UNSAMPLED):
            (partition.root / kept).copy_to(draft / kept)
        totals = before.totals | {split: replace(own, bins={}) for split, own in report.totals.items()}
        manifest = before.changed(fingerprint=name, columns=keys.columns, totals=totals, written_at=time.time())
        manifest.write(draft)
    return Partition(folder, manifest)


def _adapt(
    keys: KeyFormat, before: dict[str, str], root: Location, numbered: tuple[int, Location]
) -> Iterator[pa.RecordBatch]:
    (number, file), encoder = numbered, keys.encoder
    names = {meaning: name for name, meaning in before.items()}
    kept = {name: names[meaning] for name, meaning in keys.columns.items() if meaning in names}
    kept |= {f"{name}_values": f"{old}_values" for name, old in kept.items()}
    of_features = {*before, *(f"{name}_values" for name in before)}

    def with_features(rows: pa.RecordBatch) -> pa.RecordBatch:
        nothing = encoder.read(dict.fromkeys(encoder.input_columns, pa.nulls(len(rows))), Checks(len(rows)))
        missing = encoded(keys.finished, encoder.tokens(nothing), Vocabularies({}))
        others = {name: rows[name] for name in rows.schema.names if name not in of_features}
        return pa.record_batch(others | {x: rows[kept[x]] if x in kept else missing[x] for x in encoder.stored_columns})

    split, batches = file.parent.name, map(with_features, encoder.batching.in_whole_groups(read_file(file)))
    known = values_beside(file)
    known = {stored: known[name] for stored, name in kept.items() if name in known}
    yield Report({split: write_keys(root / split / file.name, keys, batches, known)}).sent(number)


def selections(
    keys: KeyFormat,
    shelf: Shelf,
    partitions: Sequence[tuple[str, Partition]],
    files: Sequence[SourceFile],
    chosen: DataFrame,
    reason: str,
) -> list[Partition]:
    """Returns a partition of the `chosen` rows for each of these dates and partitions.

    `reason` is a fingerprint of everything that decided the choice.
    """
    names = [fingerprint(partition.manifest.fingerprint, reason) for _, partition in partitions]
    folders = [shelf.folder(date, name) for (date, _), name in zip(partitions, names, strict=True)]
    found = []
    with ExitStack() as adding:
        drafts = [adding.enter_context(shelf.adding(folder)) for folder in folders]
        tasks = chosen.repartition(max(len(files), 1), "file", "split")
        reports, _ = collected(map_batches(tasks, partial(_select, keys, files, drafts), CHOSEN, REPORTS))
        for place, (_, partition) in enumerate(partitions):
            reports[place].confirm(drafts[place], {*SPLITS, *reports[place].totals})
            totals = {split: replace(own, bins={}) for split, own in reports[place].totals.items()}
            manifest = partition.manifest.changed(fingerprint=names[place], totals=totals, is_whole=False)
            manifest.write(drafts[place])
            found.append(Partition(folders[place], manifest))
    return found


def _select(
    keys: KeyFormat, files: Sequence[SourceFile], roots: Sequence[Location], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        for number, split, positions, since in zip(*batch.columns, strict=True):
            file, order = files[number.as_py()], np.argsort(positions.values.to_numpy())
            rows = pa.concat_batches(list(read_file(file.location))).take(positions.values.take(order))
            columns = dict(zip(rows.schema.names, rows.columns, strict=True))
            columns[SINCE] = since.values.take(order).fill_null(np.nan)
            # Rows may come to a split from two files that have the same name.
            target = roots[file.partition] / split.as_py() / f"part-{number.as_py():05d}.parquet"
            totals = write_keys(target, keys, [pa.record_batch(columns)], values_beside(file.location))
            yield Report({split.as_py(): totals}).sent(number.as_py(), file.partition)
