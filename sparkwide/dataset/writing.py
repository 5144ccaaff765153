"""From a plan to the files of the splits, and an encoder that fits them. The source is read once.

A feature that needs nothing fitted is encoded before the shuffle. If any other remains, the shards are written aside
with its tokens, and are encoded the rest of the way once it has been fitted to them.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import pyarrow as pa
from pydantic import TypeAdapter
from pyspark.sql import DataFrame

from sparkwide.config import Job
from sparkwide.dataset import bad_rows, copies, examples, shuffle
from sparkwide.dataset.batch import PASSTHROUGH
from sparkwide.dataset.encoded import HELD_OUT, REJECTED, SPLITS, ParquetFile
from sparkwide.dataset.fitting import TokenFiles
from sparkwide.dataset.groups import list_size_for
from sparkwide.dataset.parent import Parent
from sparkwide.dataset.parquet import read_file, write_file
from sparkwide.dataset.plan import Plan
from sparkwide.dataset.preparing import Prepared, Preparer
from sparkwide.dataset.statistics import Statistics
from sparkwide.dataset.totals import Totals
from sparkwide.encodings.encoder import Encoder, encoded
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.encodings.target import TargetStatistics
from sparkwide.encodings.vocabulary import Vocabularies
from sparkwide.errors import DataError, SparkwideError
from sparkwide.spark.arrow import map_batches, map_each
from sparkwide.storage.location import Location

_TOKENS = "_tokens"
_DAY = 86_400
_REPORTS = pa.schema({"order": pa.int32(), "totals": pa.binary()})


def write_splits(plan: Plan, encoder: Encoder, parent: Parent | None, root: Location) -> tuple[Encoder, Totals]:
    job, spark = plan.job, plan.spark
    late = [f.name for f in encoder.features if encoder.by_name[f.owner].needs]
    is_final = not (late or encoder.is_listwise or any(target.COUNTS_CLASSES for target in encoder.targets))
    folder = root if is_final else root / _TOKENS

    parts = plan.parts(encoder, parent)
    routes = shuffle.routes_for(spark, shuffle.shards_for(plan.rough_count, encoder))
    early = [f for f in encoder.features if f.name not in late]
    parcels = []
    for part in parts:
        prepare = partial(_prepare, part.preparer, early, root if part is parts[0] else None)
        pack = partial(shuffle.packed, part.preparer, prepare, routes)
        parcels.append(part.rows.map(pack, part.rows.schema.names, shuffle.PARCELS))
    writer = _Writer(job, encoder, folder, is_final, copies.SAMPLE_ROWS / max(plan.rough_count, 1))
    totals = _collected(map_batches(shuffle.shuffled(parcels, len(routes)), writer, shuffle.PARCELS.names, _REPORTS))
    _refuse_what_cannot_train(plan, encoder, totals)

    encoder = encoder.with_features(encoder.by_name[x].changed(width=max(n, 1)) for x, n in totals.longest.items())
    if not is_final:
        files = [folder / split / file.name for split, file in totals.files]
        encoder = encoder.changed(
            targets=[target.with_classes(totals.classes.get(target.stored, {})) for target in encoder.targets],
            list_size=list_size_for(totals.largest_group, job.label_group) if encoder.is_listwise else 1,
        )
        splitter = parts[0].preparer.splitter
        statistics = Statistics(
            encoder=encoder,
            files=[file for file in files if file.parent.name == "train"],
            root=root,
            scratch=folder / "sums",
            parent=parent.root if parent else None,
            day=(1 if splitter.numeric_time and not job.split.time_format else _DAY)
            if splitter and job.split.column
            else None,
            row_weights=[1 / (totals.weight_mean(target) * job.sample.train) for target in encoder.targets],
            negatives_kept=job.sample.negatives * job.sample.source_negatives,
        )
        evidence = TokenFiles(spark, encoder, files, totals, root, parent, statistics)
        encoder = encoder.with_features([f.fit(evidence) for f in encoder.owners if f.needs])
        finish = partial(_finish, encoder, late, root, statistics)
        totals.files = _collected(map_each(spark, files, finish, _REPORTS)).files
        folder.delete()
    _confirm(root, totals)
    return encoder, totals


def _prepare(
    preparer: Preparer, early: Sequence[FeatureSpec], root: Location | None, batch: pa.RecordBatch
) -> Prepared:
    prepared = preparer(batch)
    if not preparer.job.input.max_bad_rows:
        bad_rows.stop_at_the_first(prepared.columns.checks)
    if root:
        examples.offer(root, preparer.encoder, batch)
    return prepared._replace(tokens=encoded(early, prepared.tokens, Vocabularies({})))


@dataclass(frozen=True)
class _Writer:
    job: Job
    encoder: Encoder
    folder: Location
    is_final: bool
    sighting_rate: float

    def __call__(self, parcels: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for shard in shuffle.Shard.each(parcels):
            totals = Totals()
            totals.counts.update(shard.counts)
            for split in SPLITS:
                file, rows = self.folder / split / f"part-{shard.number:05d}.parquet", self._rows(shard, split, totals)
                if written := _write_final(file, self.encoder, rows) if self.is_final else write_file(file, rows):
                    totals.files.append((split, written))
            yield _report(shard.number, totals)

    def _rows(self, shard: shuffle.Shard, split: str, totals: Totals) -> Iterator[pa.RecordBatch]:
        for rows in shard.rows(split, self.job, self.encoder.target.stored):
            totals.add(Totals.of(self.encoder, split, rows))
            totals.sightings += copies.sightings(self.encoder, rows, split in HELD_OUT, self.sighting_rate)
            yield rows


def _finish(
    encoder: Encoder, late: Sequence[str], root: Location, statistics: Statistics, file: Location
) -> Iterator[pa.RecordBatch]:
    features, vocabularies, split = (
        [encoder.by_name[x] for x in late],
        encoder.open_vocabularies(root),
        file.parent.name,
    )
    apart = {f.name: f for f in features if isinstance(f, TargetStatistics) and split == "train"}

    def finished(batch: pa.RecordBatch) -> pa.RecordBatch:
        tokens = dict(zip(batch.schema.names, batch.columns, strict=True))
        own = {f.stored: f.of_sums(statistics.seen(f, batch)) for f in apart.values()}
        return pa.record_batch(encoded([f for f in features if f.name not in apart], tokens, vocabularies) | own)

    batches = [pa.concat_batches(list(read_file(file)))] if encoder.is_listwise else read_file(file)
    written = _write_final(root / split / file.name, encoder, map(finished, batches))
    yield _report(0, Totals(files=[(split, written)] if written else []))


def _write_final(file: Location, encoder: Encoder, batches: Iterable[pa.RecordBatch]) -> ParquetFile | None:
    columns = [*encoder.outcome_columns, *encoder.stored_columns]

    def stored(rows: pa.RecordBatch) -> pa.RecordBatch:
        found = {column: rows[column] for column in (*columns, *({PASSTHROUGH} & set(rows.schema.names)))}
        for target in encoder.targets:
            found[target.stored] = target.encode(rows[target.stored])
            found[target.stored_weight] = rows[target.stored_weight].cast(pa.float32(), safe=False)
        return pa.record_batch(found)

    return write_file(file, map(stored, batches), never_null=columns, list_size=encoder.list_size)


def _report(order: int, totals: Totals) -> pa.RecordBatch:
    return pa.record_batch([[order], [TypeAdapter(Totals).dump_json(totals)]], _REPORTS)


def _collected(reports: DataFrame) -> Totals:
    read = TypeAdapter(Totals).validate_json
    return reduce(Totals.add, (read(row["totals"]) for row in sorted(reports.collect(), key=lambda x: x[0])), Totals())


def _refuse_what_cannot_train(plan: Plan, encoder: Encoder, totals: Totals) -> None:
    job, read = plan.job, totals.counts.total()
    if not read:
        advice = "Check `where` and the path" if job.input.where else "Check the path"
        raise DataError(f"{job.input.origin or 'The DataFrame'} has no rows. {advice}.")
    if totals.counts[REJECTED] > job.input.max_bad_rows:
        raise bad_rows.too_many(plan.checked(encoder), totals.counts[REJECTED], job.input.max_bad_rows)
    for target in (target for target in encoder.targets if not totals.weight_mean(target)):
        problem = f"has no weight for {target.column!r}" if totals.written("train") else "is empty"
        raise DataError(f"The train split {problem}, of {read:,} rows read. Check [split], [sample] and [label].")
    for split in HELD_OUT:
        if not totals.written(split) and job.split.fraction(split) is None:
            raise DataError(f"The {split} split is empty, of {read:,} rows read. Check split.{split}, or set it to 0.")
    for target, settings in zip(encoder.targets, job.every_label, strict=True):
        target.mean(totals.of_labels(job, target), settings)  # refuses a label with one class


def _confirm(root: Location, totals: Totals) -> None:
    """The driver must see each file that a task has reported. Any other is the draft of an attempt that was killed."""
    for split in SPLITS:
        (root / split).make_folder()
        found = {file.location.name: file.size for file in (root / split).files()}
        for file in (file for own, file in totals.files if own == split):
            if found.pop(file.name, None) != file.size:
                raise SparkwideError(
                    f"{root / split / file.name} is not as its task wrote it. Do all executors share it?"
                )
        for name in found:
            (root / split / name).delete()
