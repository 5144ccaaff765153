"""Leaves out the rows that were learned before, and keeps one copy of each row that several days' inputs hold.

Samples of the rows' hashes tell the driver which days share rows, and only those days are joined in Spark. The newest
copy of a row wins. A row that was learned stays only to correct its label, and is never held out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from sparkwide.dataset.curriculum.entries import Entry
from sparkwide.dataset.curriculum.rewriting import SourceFile
from sparkwide.dataset.encoded import DEFERRED, SPLITS
from sparkwide.dataset.key_columns import LABEL_HASH, ROW_HASHES
from sparkwide.dataset.parquet import read_file
from sparkwide.dataset.partition import FOR_TRAINING, UNSAMPLED, Partition
from sparkwide.spark import sql
from sparkwide.spark.arrow import map_each

_LEARNED, _PENDING, _NEW = "learned", "pending", "new"
_ROWS = pa.schema(
    {"hash": "int64", "label": "int64", "position": "int32", "file": "int32"}
    | {"family": "int32", "day": "int32", "role": "string", "split": "string", "until": "double", "is_taken": "bool"}
)


@dataclass(frozen=True)
class Overlaps:
    kind: int
    """The index in `ROW_HASHES` of the hash by which rows are recognized."""
    families: dict[int, int]
    """For the index of each entry that shares rows, a number that the entries which it shares them with have too."""
    repeated: frozenset[int]
    """The indices of the entries whose rows are all in today's input as well."""


def find_overlaps(entries: Sequence[Entry]) -> Overlaps:
    """Returns the overlaps by the kind of hash that recognizes the most rows. The last entry is today."""
    if len(entries) == 1:
        return Overlaps(0, {}, frozenset())
    by_kind = [list(_links(entries, kind)) for kind in range(len(ROW_HASHES))]
    kind = int(np.argmax([sum(rows for *_, rows in links) for links in by_kind]))
    families = {place: place for place, entry in enumerate(entries) if entry.new and entry.learned}
    for one, other, _ in by_kind[kind]:
        ours, theirs = families.setdefault(one, one), families.setdefault(other, other)
        families = {place: ours if family == theirs else family for place, family in families.items()}
    today = entries[-1].new
    older = {place: entries[place].new or entries[place].learned for place in families.keys() - {len(entries) - 1}}
    repeated = (place for place, x in older.items() if x and today and _is_within(x, today, kind))
    return Overlaps(kind, families, frozenset(repeated))


def _links(entries: Sequence[Entry], kind: int) -> Iterator[tuple[int, int, int]]:
    """Yields each new entry with the newest others that hold some of its rows, and the number of those sampled."""
    learned = [(place, entry.learned) for place, entry in enumerate(entries) if entry.learned]
    new = [(place, entry.new) for place, entry in enumerate(entries) if entry.new]
    for count, (place, partition) in enumerate(new):
        for others in filter(None, (learned, new[:count])):
            is_open = np.ones(len((sample := partition.samples[kind]).hashes), bool)
            for other, theirs in reversed(others):
                if (shared := is_open & sample.also_in(theirs.samples[kind])).any():
                    yield place, other, int(shared.sum())
                    is_open &= ~shared


def _is_within(part: Partition, whole: Partition, kind: int) -> bool:
    sample = part.samples[kind].thinned(whole.manifest.sampled_share)
    return bool(len(sample.hashes) and sample.also_in(whole.samples[kind]).all())


class _File(NamedTuple):
    source: SourceFile
    family: int
    day: int
    role: str
    split: str
    until: float | None
    is_taken: bool


@dataclass(frozen=True)
class Choice:
    """The rows to keep, as `rewriting.selections` takes them."""

    entries: list[int]
    """The index of each entry that the rows come from."""
    files: list[SourceFile]
    rows: DataFrame


def choose_rows(
    spark: SparkSession,
    entries: Sequence[Entry],
    overlaps: Overlaps,
    taken: Sequence[int],
    *,
    labels_come_late: bool,
    may_repeat: bool,
) -> Choice:
    """Chooses among the rows of those `taken` entries that overlap.

    With `may_repeat`, training rows may be learned again.
    """
    sources = [place for place in taken if place in overlaps.families]
    files = [file for place in sorted(overlaps.families) for file in _files_of(entries, place, overlaps, sources)]
    rows = map_each(spark, list(enumerate(files)), partial(_read, ROW_HASHES[overlaps.kind]), _ROWS)

    # Of the days on which a row was learned, the newest knows best how many of its copies are still pending.
    copies = f"sum(if(role = '{_LEARNED}', 1, -1))"
    learned = (
        rows.where(f"role != '{_NEW}'")
        .groupBy("family", "hash", "day")
        .agg(*sql.aliased(copies=copies, labels="collect_set(label)", until="max(until)"))
        .groupBy("family", "hash")
        .agg(*sql.aliased(past="max_by(struct(day, copies, labels, until), day)"))
    )
    same = "PARTITION BY family, hash"
    turn = f"2 * day + int(role = '{_NEW}')"
    # Training rows are counted first. The held-out rows and the deferred ones are the same rows, stored twice.
    number = f"row_number() OVER ({same}, split IN ('valid', 'test'), split = 'train' ORDER BY file, position)"
    number += f" + if(split = 'train', 0, count_if(split = 'train') OVER ({same}))"
    newest = (
        rows.where(f"role != '{_LEARNED}'")
        .selectExpr("*", f"{turn} = max({turn}) OVER ({same}) AS is_newest")
        .where("is_newest")
        .selectExpr("*", f"{number} AS number")
        .join(learned, ["family", "hash"], "left")
    )
    is_learned = f"coalesce(if(role = '{_PENDING}', past.day > day, number <= past.copies), false)"
    is_corrected = "true" if labels_come_late else "NOT array_contains(past.labels, label)"
    is_corrected = f"role = '{_NEW}' AND split IN ({sql.literals(FOR_TRAINING)}) AND {is_corrected}"
    kept = (
        newest.selectExpr("*", f"{is_learned} AND NOT ({may_repeat} AND split = 'train') AS is_learned")
        .where(f"is_taken AND (NOT is_learned OR {is_corrected})")
        .selectExpr("file", "position", "if(is_learned, 'train', split) AS split", "past.until AS until", "is_learned")
        .groupBy("file", "split")
        .agg(*sql.aliased(kept="collect_list(struct(position, if(is_learned, coalesce(until, 0), NULL) AS since))"))
        .selectExpr("file", "split", "kept.position AS positions", "kept.since AS since")
    )
    return Choice(sources, [file.source for file in files], kept)


def _files_of(entries: Sequence[Entry], place: int, overlaps: Overlaps, sources: list[int]) -> Iterator[_File]:
    entry, is_today = entries[place], place == len(entries) - 1
    target = sources.index(place) if place in sources else -1
    for role, partition, splits in (
        (_LEARNED, entry.learned, (*FOR_TRAINING, UNSAMPLED)),
        (_PENDING, entry.pending, (DEFERRED,)),
        (_NEW, entry.new, (*SPLITS, DEFERRED) if is_today else FOR_TRAINING),
    ):
        for split in splits:
            for file in partition.files(split) if partition else ():
                source = SourceFile(target, file.location)
                is_taken = target >= 0 and (role == _NEW or not entry.new)
                yield _File(source, overlaps.families[place], place, role, split, entry.day.labels_until, is_taken)


def _read(column: str, numbered: tuple[int, _File]) -> Iterator[pa.RecordBatch]:
    (number, file), first = numbered, 0
    for rows in read_file(file.source.location, [column, LABEL_HASH]):
        positions, first = np.arange(first, first + len(rows), dtype=np.int32), first + len(rows)
        constants = zip((number, *file[1:]), _ROWS.types[3:], strict=True)
        yield pa.record_batch(
            [*rows.columns, positions, *(pa.repeat(pa.scalar(*x), len(rows)) for x in constants)], _ROWS
        )
