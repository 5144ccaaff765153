"""Reads a plan's rows, shuffles them, and writes them as a partition.

Nothing is fitted here, so the source is read once, unless its rows turn out to need another `Identity`.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparkwide.config import Job
from sparkwide.dataset import bad_rows, hashes, recognition, shuffle
from sparkwide.dataset.copies import Sampler
from sparkwide.dataset.days.vitals import LabelRate, Vitals
from sparkwide.dataset.encoded import DEFERRED, DROPPED, HELD_OUT, MISTIMED, REJECTED, SPLITS, RowCounts
from sparkwide.dataset.key_columns import ARRIVAL, LABEL_HASH, MOMENT, ROW_HASHES, KeyFormat
from sparkwide.dataset.key_files import REPORTS, Report, collected, write_keys
from sparkwide.dataset.parquet import write_file
from sparkwide.dataset.partition import COUNTS, FOR_TRAINING, SAMPLE, UNSAMPLED, PartitionManifest
from sparkwide.dataset.plan import Plan
from sparkwide.dataset.preparing import Prepared, Preparer
from sparkwide.dataset.refusals import refuse_faulty_rows
from sparkwide.dataset.survey import Survey
from sparkwide.dataset.totals import Totals
from sparkwide.encodings.encoder import Encoder, encoded
from sparkwide.encodings.vocabulary import Vocabularies
from sparkwide.errors import SparkwideError
from sparkwide.progress import log
from sparkwide.sources.source import settings_for_a_table
from sparkwide.spark import failures, session
from sparkwide.spark.arrow import map_batches
from sparkwide.storage.location import Location


def write_partition(
    plan: Plan, keys: KeyFormat, root: Location, final: Location, fingerprint: str
) -> PartitionManifest:
    """Writes a partition into `root`, which will be published as `final`, and returns its manifest."""
    job, encoder = plan.job, keys.encoder
    # Only for a plain table is it cheap to look at the first rows.
    is_plain_table = job.input.table and not any(step.makes for step in plan.transforms)
    with (
        failures.translated(),
        bad_rows.explained(plan.checked(encoder)),
        session.settings(plan.spark, settings_for_a_table(plan.rows.frame) if is_plain_table else {}),
    ):
        writer = _Writer(job, keys, root, min(recognition.SAMPLED_ROWS / max(plan.rough_count, 1), 1))
        report, sample = _write_rows(plan, writer)
    rows, totals = _accounted(job, report), report.totals
    bad_rows.set_aside(plan.checked(encoder), rows.rejected, root / REJECTED, final / REJECTED)
    if keys.is_recognizable:
        with (root / SAMPLE).create() as file:
            pq.write_table(sample, file)
    training = totals.get("train", Totals())
    # Aggregates and histories fill up as the log grows, which says nothing about the day.
    bins = {name: x for name, x in training.bins.items() if not plan.looks_back(encoder.by_name[name].columns)}
    vitals = _vitals(job, encoder, rows.read, replace(training, bins=bins))
    vitals = vitals.changed(missing_rates=vitals.missing_rates | report.survey.unmatched_shares)
    spans = Totals.sum(totals.values()).spans
    manifest = PartitionManifest(
        fingerprint=fingerprint,
        sources=plan.versions,
        recipe=plan.recipe(),
        columns=keys.columns,
        rows=rows,
        totals={split: replace(own, bins={}) for split, own in totals.items()},
        survey=replace(report.survey, sample=[]),
        vitals=vitals,
        sampled_share=writer.sampled_share,
        labels_until=max((spans[name][1] for name in (MOMENT, ARRIVAL) if name in spans), default=None),
        written_at=time.time(),
    )
    manifest.write(root)
    return manifest


def _write_rows(plan: Plan, writer: "_Writer") -> tuple[Report, pa.Table]:
    encoder = writer.keys.encoder
    sampler = plan.sampler(encoder)
    report, sample = _shuffle(plan, writer, sampler)
    if sampler and _needs_identity(plan.job, encoder):
        survey = report.survey
        identity = survey.sampled_by(sampler).identity(survey.repeated / max(survey.compared, 1))
        identity = identity.changed(is_hashed_by_spark=plan.identity.is_hashed_by_spark)
        if identity != plan.identity:
            log.info("encode: %s, so the rows are divided again.", identity)
            plan.identity = identity
            for name in (*SPLITS, DEFERRED, UNSAMPLED, COUNTS):
                (writer.root / name).delete()
            report, sample = _shuffle(plan, writer, sampler)
    refuse_faulty_rows(plan, encoder, report, sampler)
    for column in sorted(report.survey.variants):
        log.warning(
            "Column %r has words that differ only in letter case, spaces or the form of their letters, and each is a "
            "category of its own. If they mean the same, set normalize = true on its features.", column,
        )  # fmt: skip
    report.confirm(writer.root, {*SPLITS, *report.totals})
    return report, sample


def _needs_identity(job: Job, encoder: Encoder) -> bool:
    """Returns whether a row's hash decides anything, namely its split or its fold for target statistics."""
    draws = any(map(job.split.fraction, HELD_OUT)) or encoder.reads_labels
    return draws and not (job.split.key or job.label_group)


def _shuffle(plan: Plan, writer: "_Writer", sampler: Sampler | None) -> tuple[Report, pa.Table]:
    routes, blocks = shuffle.routes_for(plan.spark, shuffle.shards_for(plan.rough_count, writer.keys.encoder)), []
    for part in plan.parts(writer.keys):
        pack = partial(shuffle.packed, part.preparer, partial(_prepare, writer.keys, sampler, writer.root), routes)
        blocks.append(part.rows.map(pack, part.rows.schema.names, shuffle.SHUFFLE_BLOCKS))
    written = map_batches(shuffle.shuffled(blocks, len(routes)), writer, shuffle.SHUFFLE_BLOCKS.names, REPORTS)
    reports, sample = collected(written)
    return reports[0], sample


def _prepare(
    keys: KeyFormat, sampler: Sampler | None, root: Location, preparer: Preparer, batch: pa.RecordBatch
) -> tuple[Prepared, Survey]:
    prepared, survey = preparer(batch), Survey()
    if preparer.destination != DEFERRED:  # Deferred rows have been looked at already, as held-out rows.
        if not preparer.job.input.max_bad_rows:
            bad_rows.stop_at_the_first(prepared.columns.checks)
        hashes.offer(root, preparer.encoder, prepared.tokens)
        survey = Survey.of(preparer, prepared, sampler)
    return prepared._replace(tokens=encoded(keys.finished, prepared.tokens, Vocabularies({}))), survey


@dataclass(frozen=True)
class _Writer:
    job: Job
    keys: KeyFormat
    root: Location
    sampled_share: float

    def __call__(self, blocks: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return map(self._written, shuffle.Shard.each(blocks))

    def _written(self, shard: shuffle.Shard) -> pa.RecordBatch:
        name, report = f"part-{shard.number:05d}.parquet", Report({}, dict(shard.counts), shard.survey)
        samples, unsampled = list[pa.Table](), list[pa.RecordBatch]()

        def left_out(rows: pa.RecordBatch, places: np.ndarray) -> None:
            if self.keys.is_recognizable and len(places):
                unsampled.append(rows.select([*ROW_HASHES, LABEL_HASH]).take(places))

        def noted(split: str) -> Iterator[pa.RecordBatch]:
            for rows in shard.rows(split, self.job, self.keys.encoder, left_out):
                if self.keys.is_recognizable and split in FOR_TRAINING:
                    samples.append(recognition.sampled(rows, self.sampled_share))
                yield rows

        for split in list(shard.arrived):
            report.totals[split] = write_keys(self.root / split / name, self.keys, noted(split), {})
        if file := write_file(self.root / UNSAMPLED / name, unsampled):
            report.totals[UNSAMPLED] = Totals(files=[file])
            samples += [recognition.sampled(rows, self.sampled_share) for rows in unsampled]
        return report.sent(shard.number, sample=recognition.merged(samples) if samples else None)


def _accounted(job: Job, report: Report) -> RowCounts:
    """Returns the row counts, after checking that the reading tasks' counts agree with the written files."""
    written, arrived = {x: report.totals.get(x, Totals()).rows for x in SPLITS}, Counter(report.counts)
    del arrived[DEFERRED]
    if job.sample.differing("train", "negatives"):
        arrived[DROPPED], arrived["train"] = arrived[DROPPED] + arrived["train"] - written["train"], written["train"]
    if any(arrived[split] != written[split] for split in SPLITS):
        raise SparkwideError(f"The rows do not add up ({dict(arrived)} against {written}). Nothing is published.")
    rejected = arrived[REJECTED] + arrived[MISTIMED]
    return RowCounts(read=arrived.total(), dropped=arrived[DROPPED], rejected=rejected, **written)


def _vitals(job: Job, encoder: Encoder, rows: int, training: Totals) -> Vitals:
    rates, kept = {}, job.sample.negatives * job.sample.source_negatives
    for target in (t for t in encoder.targets if t.stored in training.labels and not (t.time or t.COUNTS_CLASSES)):
        found = training.of_labels(target, kept)
        correction = 1 / (found.mean + (1 - found.mean) / kept) if kept < 1 else 1
        count, mean = sum(batch[0] for batch in training.labels[target.stored]), found.mean * correction
        scale = target.changed(deviation=found.deviation).label_scale(mean)
        rates[target.column] = LabelRate(mean=mean, error=correction * found.deviation / count**0.5, scale=scale)
    missing_rates = {name: bins.missing_rate for name, bins in training.bins.items()}
    return Vitals(rows=rows, labels=rates, missing_rates=missing_rates, bins=training.bins)
