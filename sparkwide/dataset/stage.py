"""Runs the encode stage, which turns a job's raw rows into encoded data unless that data is up to date."""

from collections.abc import Callable

from pyspark.sql import DataFrame, SparkSession

from sparkwide.config import Job
from sparkwide.dataset import catalogue
from sparkwide.dataset.assembling import assemble
from sparkwide.dataset.cataloguing import write_catalogue
from sparkwide.dataset.copies import Identity
from sparkwide.dataset.curriculum.entries import reach_of
from sparkwide.dataset.curriculum.planning import date_of, held_out_curriculum, nothing_new, plan_curriculum
from sparkwide.dataset.curriculum.reading import DayReader
from sparkwide.dataset.curriculum.shelf import Shelf, store_of
from sparkwide.dataset.days.record import learned_dates
from sparkwide.dataset.encoded import EMPTY_DAY, HASHES, HELD_OUT, REJECTED, SPLITS, Encoded, EncodedManifest
from sparkwide.dataset.key_columns import KeyFormat
from sparkwide.dataset.parent import Parent, find_parent
from sparkwide.dataset.partition import COUNTS, PartitionManifest
from sparkwide.dataset.plan import Plan
from sparkwide.dataset.queries import write_queries
from sparkwide.encodings.continuing import continued
from sparkwide.encodings.encoder import Encoder
from sparkwide.errors import DataError, EmptyDay, NoRows
from sparkwide.online import timeline
from sparkwide.progress import log
from sparkwide.sources.source import SETTINGS
from sparkwide.spark import failures, session
from sparkwide.storage.claims import claiming
from sparkwide.storage.location import Location
from sparkwide.storage.publishing import publishing
from sparkwide.transforms import places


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

    `vet` is called with the encoder before any heavy work, and may refuse it by raising an error. A daily run whose day
    has no new rows raises `EmptyDay`, and so does each later stage of that day.
    """
    root, parent = Encoded.folder(job), find_parent(job)
    try:
        with session.settings(spark, SETTINGS), failures.translated():
            plan = Plan(spark, job, frame)
            encoder = plan.encoder(parent)
            vet(encoder)
            if not force and (current := _current(plan, encoder, parent, root)):
                log.info("encode: up to date")
                return current
            with publishing(root) as draft:
                shelf = Shelf(store_of(job) if date_of(job, parent) else None, draft, root)
                manifest = build(plan, encoder, parent, shelf, force=force)
                manifest.write(draft)
    except NoRows as error:
        if isinstance(outcome := nothing_new(job, parent, str(error)), EmptyDay):
            with publishing(root) as draft:
                (draft / EMPTY_DAY).write_json({"format_version": 1, "message": str(outcome)})
        raise outcome from None
    encoded = Encoded(root, manifest)
    shelf.prune(job, manifest.days, {file.parent.parent for split in SPLITS for file in encoded.files(split)})
    places.prune(plan.context, plan.whole_context)
    _report(job, manifest, parent)
    return encoded


def build(plan: Plan, encoder: Encoder, parent: Parent | None, shelf: Shelf, *, force: bool = False) -> EncodedManifest:
    """Writes the encoded data into the shelf's draft, and returns its manifest without writing it."""
    job, train = plan.job, plan.job.train
    if parent:  # Rows are hashed as the parent model hashed them, so that no row that it learned is held out.
        plan.identity = Identity(is_hashed_by_spark=parent.manifest.data.recipe.identity.is_hashed_by_spark)
    has_sequel = bool(job.as_of or train.init_from or train.learn_held_out or train.refit)
    with failures.translated():
        encoder = encoder.changed(transforms=plan.served(encoder, shelf.draft))
    unfitted = plan.encoder(None).changed(transforms=encoder.transforms) if parent else encoder
    keys = KeyFormat.of(encoder, unfitted, is_recognizable=has_sequel)
    with failures.translated():
        items = write_catalogue(plan, encoder, shelf.draft) if encoder.target.RECOMMENDS else None
        curriculum = plan_curriculum(plan, keys, parent, shelf, force=force)
        manifest = assemble(plan.spark, job, keys, curriculum, parent, shelf)
        if items:
            own = curriculum.portions["train"][-1].partition
            write_queries(plan, Encoded(shelf.draft, manifest), items, None if own.manifest.is_whole else own.root)
    for name in (HASHES, REJECTED) if shelf.store else ():
        (curriculum.today.root / name).copy_to(shelf.draft / name)
    if not has_sequel:  # No later run will merge these rows with others.
        read = {part.folder for parts in manifest.parts.values() for part in parts}
        for name in {PartitionManifest.FILE, COUNTS, *SPLITS} - read:
            (shelf.draft / name).delete()
    return manifest.changed(unfitted=unfitted) if train.refit and manifest.days[-1].holds_out else manifest


def encode_held_out(spark: SparkSession, job: Job, judged: Encoded) -> Encoded:
    """Makes the rows that `judged` held out the training rows of `job`, which continues the model trained on it."""
    parent, root, unfitted = find_parent(job), Encoded.folder(job), judged.manifest.unfitted
    assert parent
    assert unfitted
    if (manifest := EncodedManifest.find(root)) is None or manifest.parent != parent.manifest.model_id:
        keys = KeyFormat.of(continued(unfitted, parent.manifest.encoder), unfitted, is_recognizable=True)
        with session.settings(spark, SETTINGS), failures.translated(), publishing(root) as draft:
            for folder in (timeline.FOLDER, catalogue.FOLDER):
                (judged.root / folder).copy_to(draft / folder)
            manifest = assemble(
                spark, job, keys, held_out_curriculum(judged.manifest), parent, Shelf(None, draft, root)
            )
            manifest.write(draft)
    return Encoded(root, manifest)


def _current(plan: Plan, encoder: Encoder, parent: Parent | None, root: Location) -> Encoded | None:
    if (manifest := EncodedManifest.find(root)) is None:
        return None
    encoded = Encoded(root, manifest)
    changed = encoded.changes(plan.job, parent.manifest.model_id if parent else None)
    changed += [
        f"the {name} rows" for name, now in plan.versions.items() if not now or now != manifest.sources.get(name)
    ]
    if not changed and store_of(plan.job):
        reader = DayReader(plan, KeyFormat(encoder, {}), Shelf(None, root, root))
        changed = [f"the rows of {day.date}" for day in manifest.days[-reach_of(plan.job) : -1] if reader.has_news(day)]
    if changed:
        log.info("encode: %s changed since the last time", ", ".join(changed))
        return None
    try:
        encoded.verify(*SPLITS)
    except DataError as error:
        log.warning("%s", str(error).replace("Run `sparkwide encode --force`.", "Encoding again."))
        return None
    return encoded


def _report(job: Job, manifest: EncodedManifest, parent: Parent | None) -> None:
    rows = manifest.rows
    log.info("encode: %s", ", ".join(f"{count:,} {name}" for name, count in rows if count or name in SPLITS))
    before = learned_dates(parent.manifest.data.days) if parent else []
    if len(new := [date for date in learned_dates(manifest.days) if date not in before]) > 1 and (before or not parent):
        log.info("encode: this run learns %d days, the first %s and the last %s.", len(new), new[0], new[-1])
    for name, share in manifest.unmatched.items():
        log.info("encode: %s finds no match for %s of the rows.", name, f"{share:.2%}")
    for name, count in manifest.cut_bags.items():
        log.info("encode: %s bags of %r were cut to their newest items (max_length).", f"{count:,}", name)
    for split in HELD_OUT:
        expected = (job.split.fraction(split) or 0) * getattr(job.sample, split) * (rows.train - manifest.carried_over)
        if (count := getattr(rows, split)) < expected / 3:
            log.warning("The %s split has only %d rows. Are there few distinct rows, keys or times?", split, count)
