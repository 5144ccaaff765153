"""Writes the files of the splits from a plan, and fits the encoder to them.

The source is read once, unless its rows turn out to need another `Identity`.

A feature that needs nothing fitted is encoded before the shuffle. If any other feature remains, the shards are written
to temporary files with its tokens, and are encoded the rest of the way once it has been fitted to them.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import pyarrow as pa
from pydantic import TypeAdapter
from pyspark.sql import DataFrame

from sparkwide.config import Job
from sparkwide.dataset import bad_rows, hashes, shuffle
from sparkwide.dataset.batch import PASSTHROUGH
from sparkwide.dataset.copies import Sampler
from sparkwide.dataset.encoded import CARRIED_OVER, HELD_OUT, SPLITS, ParquetFile
from sparkwide.dataset.fitting import TokenFiles
from sparkwide.dataset.parent import Parent
from sparkwide.dataset.parquet import read_file, write_file
from sparkwide.dataset.plan import Plan
from sparkwide.dataset.preparing import Prepared, Preparer
from sparkwide.dataset.refusals import refuse_what_cannot_train
from sparkwide.dataset.statistics import Statistics
from sparkwide.dataset.survey import Survey
from sparkwide.dataset.totals import Totals
from sparkwide.encodings.encoder import Encoder, encoded
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.encodings.target import TargetStatistics
from sparkwide.encodings.vocabulary import Vocabularies
from sparkwide.errors import SparkwideError
from sparkwide.progress import log
from sparkwide.spark.arrow import map_batches, map_each
from sparkwide.storage.location import Location

_TOKENS = "_tokens"
_REPORTS = pa.schema({"order": pa.int32(), "totals": pa.binary()})


def write_splits(plan: Plan, encoder: Encoder, parent: Parent | None, root: Location) -> tuple[Encoder, Totals]:
    """Writes the splits and vocabularies under `root`, and returns the fitted encoder and the rows' totals."""
    job, spark = plan.job, plan.spark
    late = [f.name for f in encoder.features if encoder.by_name[f.owner].needs]
    is_final = not (late or encoder.batching.COLUMNS or any(target.COUNTS_CLASSES for target in encoder.targets))
    folder = root if is_final else root / _TOKENS

    writer, early = _Writer(job, encoder, folder, is_final), [f for f in encoder.features if f.name not in late]
    sampler = plan.sampler(encoder)
    totals = _shuffle(plan, parent, writer, partial(_prepare, early, sampler, root))
    if sampler and _needs_identity(job, encoder):
        survey = totals.survey
        identity = survey.sampled_by(sampler).identity(survey.repeated / max(survey.compared, 1))
        identity = identity.changed(is_hashed_by_spark=plan.identity.is_hashed_by_spark)
        if identity != plan.identity:
            log.info("encode: %s, so the rows are divided again.", identity)
            plan.identity = identity
            for split in SPLITS:
                (folder / split).delete()
            totals = _shuffle(plan, parent, writer, partial(_prepare, early, sampler, root))
    refuse_what_cannot_train(plan, encoder, totals, sampler)
    for column in sorted(totals.survey.variants):
        log.warning(
            "Column %r has words that differ only in letter case, spaces or the form of their letters, and each is a "
            "category of its own. If they mean the same, set normalize = true on its features.", column,
        )  # fmt: skip
    encoder = totals.survey.taught_to(encoder)
    encoder = encoder.with_features(encoder.by_name[x].changed(width=max(n, 1)) for x, n in totals.longest.items())
    if not is_final:
        files = [folder / split / file.name for split, file in totals.files]
        encoder = encoder.changed(
            targets=[target.with_classes(totals.classes.get(target.stored, {})) for target in encoder.targets],
            list_size=encoder.batching.size_for(totals.largest_group, job.label_group),
        )
        statistics = Statistics(
            encoder=encoder,
            files=[file for file in files if file.parent.name == "train"],
            root=root,
            scratch=folder / "sums",
            parent=parent,
            by_time=bool(job.split.column),
            counts_seconds=bool(job.split.time_format) or not plan.main.is_numeric(plan.rows, job.split.column),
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


def _needs_identity(job: Job, encoder: Encoder) -> bool:
    """Returns whether a row's hash decides anything, namely its split or its fold for target statistics."""
    draws = any(map(job.split.fraction, HELD_OUT)) or any(f.has_sums for f in encoder.features)
    return draws and not (job.split.key or job.label_group)


def _shuffle(
    plan: Plan,
    parent: Parent | None,
    writer: "_Writer",
    prepare: Callable[[Preparer, pa.RecordBatch], tuple[Prepared, Survey]],
) -> Totals:
    routes, blocks = shuffle.routes_for(plan.spark, shuffle.shards_for(plan.rough_count, writer.encoder)), []
    for part in plan.parts(writer.encoder, parent):
        pack = partial(shuffle.packed, part.preparer, partial(prepare, part.preparer), routes)
        blocks.append(part.rows.map(pack, part.rows.schema.names, shuffle.SHUFFLE_BLOCKS))
    return _collected(
        map_batches(shuffle.shuffled(blocks, len(routes)), writer, shuffle.SHUFFLE_BLOCKS.names, _REPORTS)
    )


def _prepare(
    early: Sequence[FeatureSpec], sampler: Sampler | None, root: Location, preparer: Preparer, batch: pa.RecordBatch
) -> tuple[Prepared, Survey]:
    prepared = preparer(batch)
    if not preparer.job.input.max_bad_rows:
        bad_rows.stop_at_the_first(prepared.columns.checks)
    hashes.offer(root, preparer.encoder, prepared.tokens)
    survey = Survey.of(preparer, prepared, None if preparer.destination == CARRIED_OVER else sampler)
    return prepared._replace(tokens=encoded(early, prepared.tokens, Vocabularies({}))), survey


@dataclass(frozen=True)
class _Writer:
    job: Job
    encoder: Encoder
    folder: Location
    is_final: bool

    def __call__(self, blocks: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for shard in shuffle.Shard.each(blocks):
            totals = Totals(survey=shard.survey)
            totals.counts.update(shard.counts)
            for split in SPLITS:
                file, rows = self.folder / split / f"part-{shard.number:05d}.parquet", self._rows(shard, split, totals)
                if written := _write_final(file, self.encoder, rows) if self.is_final else write_file(file, rows):
                    totals.files.append((split, written))
            yield _report(shard.number, totals)

    def _rows(self, shard: shuffle.Shard, split: str, totals: Totals) -> Iterator[pa.RecordBatch]:
        for rows in shard.rows(split, self.job, self.encoder):
            totals.add(Totals.of(self.encoder, split, rows))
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
        own = {f.stored: f.of_sums(statistics.visible_sums(f, batch)) for f in apart.values()}
        return pa.record_batch(encoded([f for f in features if f.name not in apart], tokens, vocabularies) | own)

    batches = encoder.batching.in_whole_groups(read_file(file))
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

    return write_file(file, map(stored, batches), never_null=columns, batching=encoder.batching)


def _report(order: int, totals: Totals) -> pa.RecordBatch:
    return pa.record_batch([[order], [TypeAdapter(Totals).dump_json(totals)]], _REPORTS)


def _collected(reports: DataFrame) -> Totals:
    read = TypeAdapter(Totals).validate_json
    return reduce(Totals.add, (read(row["totals"]) for row in sorted(reports.collect(), key=lambda x: x[0])), Totals())


def _confirm(root: Location, totals: Totals) -> None:
    """Checks that the driver sees each file that a task has reported, and deletes all other files.

    Any other file is the draft of a task attempt that was killed.
    """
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
