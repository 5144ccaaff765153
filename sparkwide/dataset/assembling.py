"""Fits a run's encoder to its curriculum, and describes the result as the manifest of its encoded data."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from sparkwide.config import Job
from sparkwide.config.defaults import DataShape, defaults_for
from sparkwide.dataset import recipe
from sparkwide.dataset.batch import Block
from sparkwide.dataset.curriculum.planning import Curriculum, Portion
from sparkwide.dataset.curriculum.shelf import Shelf
from sparkwide.dataset.encoded import (
    FOR_THE_BUNDLE,
    HELD_OUT,
    SAMPLE_ROWS,
    SPLITS,
    Encoded,
    EncodedManifest,
    LabelSummary,
    ParquetFile,
    RowCounts,
)
from sparkwide.dataset.finishing import needs_own_copy, write_own_copy
from sparkwide.dataset.fitting import StoredEvidence
from sparkwide.dataset.id_map import IdMap
from sparkwide.dataset.key_columns import KeyFormat
from sparkwide.dataset.parent import Parent
from sparkwide.dataset.profile import profile_of, tally
from sparkwide.dataset.refusals import refuse_what_cannot_train
from sparkwide.dataset.statistics import Statistics
from sparkwide.dataset.survey import Survey
from sparkwide.dataset.totals import Totals
from sparkwide.encodings.continuing import predecessors
from sparkwide.encodings.encoder import Encoder
from sparkwide.errors import NoRows
from sparkwide.storage.checksums import checksums
from sparkwide.storage.fingerprints import fingerprint
from sparkwide.storage.location import Location
from sparkwide.tasks import LabelTotals, Target

_SAMPLE_NUMBERS = 50_000_000


def assemble(
    spark: SparkSession, job: Job, keys: KeyFormat, curriculum: Curriculum, parent: Parent | None, shelf: Shelf
) -> EncodedManifest:
    """Writes the vocabularies into the shelf's draft, and returns the manifest without writing it."""
    portions, today, root = curriculum.portions, curriculum.today.manifest, shelf.draft
    totals = {split: Totals.sum(portion.totals for portion in portions[split]) for split in SPLITS}
    refuse_what_cannot_train(job, keys.encoder, totals, today.rows.read)
    encoder = _sized(job, keys.encoder, curriculum, totals)

    files = [file for portion in portions["train"] for file in portion.files]
    statistics = Statistics(
        encoder=encoder,
        files=files,
        root=root,
        scratch=root / "_sums",
        parent=parent,
        by_time=job.is_judged_on_later_rows,
        counts_seconds=today.recipe.counts_seconds,
        row_weights=[1 / (totals["train"].weight_mean(target) * job.sample.train) for target in encoder.targets],
        negatives_kept=(negatives_kept := job.sample.negatives * job.sample.source_negatives),
        holds_only_new_rows=curriculum.holds_only_new_rows,
    )
    evidence = StoredEvidence(spark, keys, encoder, files, totals, root, parent, statistics)
    encoder = encoder.with_features([f.fit(evidence) for f in encoder.owners if f.needs])
    parts, keyed = {split: _listed(portions[split], root) for split in SPLITS}, keys.keyed
    if needs_own_copy(encoder):
        parts, keyed = write_own_copy(spark, portions, IdMap(encoder, root, keyed), statistics), ()
        statistics.scratch.delete()
    rows, carried_over = _counted(curriculum, parts)

    parent_id, own = parent and parent.manifest.model_id, portions["train"][-1].partition
    sources = [(portion.partition.manifest.fingerprint, portion.split) for portion in portions["train"]]
    selected = None if own.manifest.is_whole else str(shelf.published(own.root))
    unfinished = EncodedManifest(
        fingerprint=fingerprint(recipe.effective(settings := recipe.row_settings(job)), sources, parent_id),
        sources=today.sources,
        parent=parent_id,
        encoder=encoder,
        parts=parts,
        keyed=keyed,
        checksums={name: x for folder in FOR_THE_BUNDLE for name, x in checksums(root / folder, root).items()},
        unmatched=today.survey.unmatched_shares,
        rows=rows,
        carried_over=carried_over,
        days=curriculum.days,
        labels={},
        negatives_kept=negatives_kept,
        profile={},
        unknown_rates={},
        cut_bags=+Totals.sum(totals.values()).cut,
        test_digest=f"{totals['test'].digest:016x}",
        recipe=today.recipe.changed(settings=settings, selected=selected),
    )
    manifest = _with_sampled_figures(job, Encoded(root, unfinished), totals["train"], parent)
    defaults = parent.manifest.data.recipe.defaults if parent else defaults_for(_shape_of(manifest))
    return manifest.changed(recipe=manifest.recipe.changed(chosen=job.chosen, defaults=defaults))


def _shape_of(manifest: EncodedManifest) -> DataShape:
    encoder, rows = manifest.encoder, manifest.rows.train
    rate = manifest.label_mean_of(encoder.target) if encoder.target.RANKS else None
    if rate:  # The mean is corrected for negative sampling, and this is the share among the rows that were kept.
        rate /= rate + (1 - rate) * manifest.negatives_kept
    return DataShape(
        rows=rows,
        rarer_rows=max(rows * min(rate, 1 - rate), 1) if rate else rows,
        numbers=sum(feature.width for feature in encoder.dense),
        ids=sum(feature.size for feature in encoder.owners if feature.has_ids),
        has_lists=bool(encoder.lists),
        has_statistics=encoder.reads_labels,
    )


def _sized(job: Job, encoder: Encoder, curriculum: Curriculum, totals: Mapping[str, Totals]) -> Encoder:
    """Returns the encoder with what the totals tell.

    Bag widths, classes and list sizes come from all splits, because every split must fit them and they teach nothing.
    """
    everything, survey = Totals.sum(totals.values()), Survey()
    for partition in {x.partition.root: x.partition for x in curriculum.portions["train"]}.values():
        survey.add(partition.manifest.survey)
    encoder = survey.taught_to(encoder)
    encoder = encoder.with_features(encoder.by_name[x].changed(width=max(n, 1)) for x, n in everything.longest.items())

    def sized(target: Target) -> Target:
        classes = dict.fromkeys(everything.classes.get(target.stored, ()), 0.0) | totals["train"].classes.get(
            target.stored, {}
        )
        return target.with_classes(classes).changed(delays=curriculum.delays if target.time else None)

    list_size = encoder.batching.size_for(everything.largest_group, job.label_group)
    return encoder.changed(targets=list(map(sized, encoder.targets)), list_size=list_size)


def _listed(portions: Sequence[Portion], root: Location) -> list[ParquetFile]:
    """Returns the portions' files. Those inside the encoded data get relative paths, so that it can be moved."""
    folders = ((portion.partition.root / portion.split, portion.totals.files) for portion in portions)
    return [
        file.changed(folder=folder.relative_to(root) if folder.is_within(root) else str(folder))
        for folder, files in folders
        for file in files
    ]


def _counted(curriculum: Curriculum, parts: Mapping[str, Sequence[ParquetFile]]) -> tuple[RowCounts, int]:
    """Returns the run's row counts, and how many of the rows read came from earlier days."""
    own, written = curriculum.today.manifest.rows, {x: sum(sum(file.row_groups) for file in parts[x]) for x in SPLITS}
    if not written["train"]:
        raise NoRows("No row has a label that has come since it was learned.")
    carried_over = sum(portion.totals.rows for portion in curriculum.portions["train"][:-1])
    dropped = own.read + carried_over - own.rejected - sum(written.values())
    return RowCounts(read=own.read + carried_over, dropped=dropped, rejected=own.rejected, **written), carried_over


def _with_sampled_figures(job: Job, data: Encoded, training: Totals, parent: Parent | None) -> EncodedManifest:
    """Returns the manifest with what a sample of the finished rows tells: priors, scalings and the profile."""
    encoder, manifest = data.encoder, data.manifest
    count = min(SAMPLE_ROWS, _SAMPLE_NUMBERS // max(sum(f.width for f in encoder.dense), 1))
    trained, targets, summaries = Block.of(encoder, data.sample("train", count)), [], {}
    for target, label in zip(encoder.targets, job.every_label, strict=True):
        labels = _label_totals(target, training.of_labels(target, manifest.negatives_kept), trained)
        targets.append(target if target.prior else target.with_prior(labels, label))
        summaries[target.stored] = LabelSummary(
            mean=target.mean(labels, label), weight_mean=training.weight_mean(target)
        )
    encoder = encoder.with_features(f.scaled_to(trained.rows.dense(encoder, f)) for f in encoder.dense)
    carried = predecessors(encoder, parent.manifest.encoder) if parent else {}
    weighted = [f for f in encoder.lists if f.values and f.name not in carried]
    encoder = encoder.with_features(f.with_values_scaled_to(trained.rows.values[f.stored].items) for f in weighted)
    encoder = encoder.changed(targets=targets)

    closed = [f.name for f in encoder.features if f.unknown_id is not None]
    samples = [data.sample(split, count // 2) for split in HELD_OUT if closed and data.rows(split)]
    profile = held_out = profile_of(encoder, tally(encoder, trained))
    if samples:
        held_out = profile_of(encoder, tally(encoder, Block.of(encoder, pa.concat_batches(samples))))
    return manifest.changed(
        encoder=encoder,
        labels=summaries,
        profile=profile,
        unknown_rates={name: held_out[name].unknown_rate for name in closed},
    )


def _label_totals(target: Target, totals: LabelTotals, sample: Block) -> LabelTotals:
    """Adds a sample to a label's totals. The mean of a late label becomes its final rate."""
    labels, weights = sample.rows.labels[target.stored], sample.rows.weights[target.stored]
    if target.time:
        rate = weights @ labels / (weights @ sample.rows.labels[target.stored_maturity[0]])
        totals = totals._replace(mean=float(np.clip(rate, totals.mean / 2, 0.99)))
    return totals._replace(sample=(labels, weights))
