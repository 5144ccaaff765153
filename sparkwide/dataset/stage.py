"""Runs the encode stage, which turns a job's raw rows into encoded data unless that data is up to date."""

import uuid
from collections.abc import Callable

from pyspark.sql import DataFrame, SparkSession

from sparkwide.config import Job
from sparkwide.dataset import bad_rows, recipe
from sparkwide.dataset.batch import Block
from sparkwide.dataset.copies import Identity
from sparkwide.dataset.encoded import (
    CARRIED_OVER,
    HELD_OUT,
    REJECTED,
    SAMPLE_ROWS,
    SPLITS,
    Encoded,
    EncodedManifest,
    LabelSummary,
    Recipe,
    RowCounts,
    first_rows,
)
from sparkwide.dataset.parent import Parent, find_parent
from sparkwide.dataset.plan import Plan
from sparkwide.dataset.profile import profile_of, tally
from sparkwide.dataset.totals import Totals
from sparkwide.dataset.writing import write_splits
from sparkwide.encodings import vocabulary
from sparkwide.encodings.continuing import predecessors
from sparkwide.encodings.encoder import Encoder
from sparkwide.errors import DataError, SparkwideError
from sparkwide.progress import log
from sparkwide.sources.source import SETTINGS, settings_for_a_table
from sparkwide.spark import failures, session
from sparkwide.storage.checksums import checksums
from sparkwide.storage.claims import claiming
from sparkwide.storage.fingerprints import fingerprint
from sparkwide.storage.location import Location
from sparkwide.storage.publishing import publishing

_SAMPLE_NUMBERS = 50_000_000


@claiming("encode")
def encode(
    spark: SparkSession,
    job: Job,
    frame: DataFrame | None = None,
    *,
    force: bool = False,
    vet: Callable[[Encoder], None] = lambda _: None,
) -> Encoded:
    """Encodes the job's rows and returns the encoded data. Data that is up to date is reused unless `force` is set.

    `vet` is called with the encoder before any heavy work, and may refuse it by raising an error.
    """
    root, parent = Encoded.folder(job), find_parent(job)
    with session.settings(spark, SETTINGS):
        plan = Plan(spark, job, frame)
        encoder = plan.encoder(parent)
        vet(encoder)
        if not force and (current := _current(plan, parent, root)):
            log.info("encode: up to date")
            return current
        with publishing(root) as draft:
            manifest = build(plan, encoder, parent, draft)
            bad_rows.set_aside(plan.checked(encoder), manifest.rows.rejected, draft / REJECTED, root / REJECTED)
            manifest.write(draft)
    _report(job, manifest)
    return Encoded(root, manifest)


def build(plan: Plan, encoder: Encoder, parent: Parent | None, folder: Location) -> EncodedManifest:
    """Writes the encoded data into `folder`, and returns its manifest without writing it."""
    job, parent_id = plan.job, parent and parent.manifest.model_id
    if parent:  # Rows are hashed as the parent model hashed them, so that no row that it learned is held out.
        plan.identity = Identity(is_hashed_by_spark=parent.manifest.data.recipe.identity.is_hashed_by_spark)
    sources, settings = plan.versions, recipe.row_settings(job)
    with failures.translated(), bad_rows.explained(plan.checked(encoder)):
        # Only for a plain table is it cheap to look at the first rows.
        is_plain_table = job.input.table and not (job.derive or job.history)
        with session.settings(plan.spark, settings_for_a_table(plan.rows.frame) if is_plain_table else {}):
            encoder, totals = write_splits(plan, encoder, parent, folder)
    files = {split: tuple(file for own, file in totals.files if own == split) for split in SPLITS}

    columns = [*encoder.stored_columns, *encoder.outcome_columns]
    count = min(SAMPLE_ROWS, _SAMPLE_NUMBERS // max(sum(f.width for f in encoder.dense), 1))

    def sample(*splits: str) -> Block:
        found = [folder / split / file.name for split in splits for file in files[split]]
        return Block.of(encoder, first_rows(found, columns, count)) if found else trained

    trained, targets, summaries = sample("train"), [], {}
    for target, label in zip(encoder.targets, job.every_label, strict=True):
        some = trained.rows.labels[target.stored], trained.rows.weights[target.stored]
        labels = totals.of_labels(job, target)._replace(sample=some)
        targets.append(target if target.prior else target.with_prior(labels, label))
        summaries[target.stored] = LabelSummary(mean=target.mean(labels, label), weight_mean=totals.weight_mean(target))
    encoder = encoder.with_features(f.scaled_to(trained.rows.dense(encoder, f)) for f in encoder.dense)
    carried = predecessors(encoder, parent.manifest.encoder) if parent else {}
    weighted = [f for f in encoder.lists if f.values and f.name not in carried]
    encoder = encoder.with_features(f.with_values_scaled_to(trained.rows.values[f.stored].items) for f in weighted)
    encoder = encoder.changed(targets=targets)
    closed = [f.name for f in encoder.features if f.unknown_id is not None]
    held_out = profile_of(encoder, tally(encoder, sample(*HELD_OUT))) if closed else {}
    versions = [version or uuid.uuid4().hex for version in sources.values()]
    return EncodedManifest(
        fingerprint=fingerprint(recipe.effective(settings), versions, parent_id),
        sources=sources,
        parent=parent_id,
        encoder=encoder,
        parts=files,
        checksums=checksums(folder / vocabulary.FOLDER, folder),
        rows=_accounted(job, totals),
        carried_over=totals.counts[CARRIED_OVER],
        labels=summaries,
        negatives_kept=labels.negatives_kept,
        profile=profile_of(encoder, tally(encoder, trained)),
        unknown_rates={name: held_out[name].unknown_rate for name in closed},
        cut_bags=+totals.cut,
        test_digest=f"{totals.test_digest:016x}",
        recipe=Recipe(settings=settings, starts=plan.starts, identity=plan.identity),
    )


def _current(plan: Plan, parent: Parent | None, root: Location) -> Encoded | None:
    if (manifest := EncodedManifest.find(root)) is None:
        return None
    encoded = Encoded(root, manifest)
    changed = encoded.changes(plan.job, parent.manifest.model_id if parent else None)
    changed += [
        f"the {name} rows" for name, now in plan.versions.items() if not now or now != manifest.sources.get(name)
    ]
    if changed:
        log.info("encode: %s changed since the last time", ", ".join(changed))
        return None
    try:
        encoded.verify(*SPLITS)
    except DataError as error:
        log.warning("%s", str(error).replace("Run `sparkwide encode --force`.", "Encoding again."))
        return None
    return encoded


def _accounted(job: Job, totals: Totals) -> RowCounts:
    """Returns the row counts, after checking that the reading tasks' counts agree with the written files."""
    written, arrived = {split: totals.written(split) for split in SPLITS}, totals.counts.copy()
    arrived["train"] += arrived.pop(CARRIED_OVER, 0)
    if job.sample.differing("train", "negatives"):
        arrived["dropped"], arrived["train"] = (
            arrived["dropped"] + arrived["train"] - written["train"],
            written["train"],
        )
    if any(arrived[split] != written[split] for split in SPLITS):
        raise SparkwideError(f"The rows do not add up ({dict(arrived)} against {written}). Nothing is published.")
    return RowCounts(read=arrived.total(), dropped=arrived["dropped"], rejected=arrived[REJECTED], **written)


def _report(job: Job, manifest: EncodedManifest) -> None:
    rows = manifest.rows
    log.info("encode: %s", ", ".join(f"{count:,} {name}" for name, count in rows if count or name in SPLITS))
    for name, count in manifest.cut_bags.items():
        log.info("encode: %s bags of %r were cut to their newest items (max_length).", f"{count:,}", name)
    for split in HELD_OUT:
        expected = (job.split.fraction(split) or 0) * getattr(job.sample, split) * rows.train
        if (count := getattr(rows, split)) < expected / 3:
            log.warning("The %s split has only %d rows. Are there few distinct rows, keys or times?", split, count)
