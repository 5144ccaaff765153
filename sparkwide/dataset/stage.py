"""The encode stage."""

import uuid
from collections.abc import Callable

import pyarrow.parquet as pq
from pyspark.sql import DataFrame, Observation, SparkSession

from sparkwide.config import Job
from sparkwide.dataset import bad_rows, fitting, preparing, recipe
from sparkwide.dataset.arrange import ORDER, shuffled
from sparkwide.dataset.batch import LABEL, PASSTHROUGH, WEIGHT, Block
from sparkwide.dataset.encoded import (
    EXAMPLES,
    HELD_OUT,
    REJECTED,
    SPLITS,
    Encoded,
    EncodedManifest,
    Part,
    Recipe,
    RowCounts,
    first_rows,
)
from sparkwide.dataset.measures import KEPT, Measures, measures
from sparkwide.dataset.parent import Parent, find_parent
from sparkwide.dataset.parquet import write_splits
from sparkwide.dataset.profile import Profile, profile_of, tally
from sparkwide.dataset.reading import Reading, cut_flag
from sparkwide.dataset.split import SPLIT
from sparkwide.dataset.stored import moves_rows, stored
from sparkwide.encodings.encoder import Encoder
from sparkwide.errors import DataError, SparkwideError
from sparkwide.progress import log
from sparkwide.sources.source import SETTINGS
from sparkwide.spark import session, sql
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import fingerprint
from sparkwide.storage.publishing import publishing

_EXAMPLE_ROWS = 10_000


def encode(
    spark: SparkSession,
    job: Job,
    frame: DataFrame | None = None,
    *,
    force: bool = False,
    vet: Callable[[Encoder], None] = lambda _: None,
) -> Encoded:
    """`vet` sees the encoder before any heavy work, and may refuse it."""
    root, parent = Encoded.folder(job), find_parent(job)
    with session.settings(spark, SETTINGS):
        reading = Reading(spark, job, frame)
        encoder = preparing.starting_encoder(reading, parent)
        vet(encoder)
        sources = {part.split or "input": part.opened.version for part in reading.parts}
        settings = recipe.row_settings(job)
        versions = [version or uuid.uuid4().hex for version in sources.values()]
        identity = fingerprint(recipe.section_fingerprints(settings), versions, parent and parent.manifest.model_id)
        if not force and (current := _current(root, identity)):
            log.info("encode: up to date")
            return current

        checked = reading.checked(encoder)
        with publishing(root) as draft, bad_rows.explained(checked):
            encoder, found, parts = _write(reading, encoder, parent, draft)
            bad_rows.set_aside(checked, found[REJECTED], draft / REJECTED, root / REJECTED)
            counts = _accounted(found, parts)
            encoder = fitting.fit_scalings(encoder, _sample(draft, parts, encoder, "train"))
            encoder = encoder.changed(targets=(fitting.fit_prior(job, encoder.target, found),))
            held_out = _profile(draft, parts, encoder, *HELD_OUT)
            _write_examples(reading, encoder, draft)
            manifest = EncodedManifest(
                fingerprint=identity,
                sources=sources,
                parent=parent and parent.manifest.model_id,
                encoder=encoder,
                parts=parts,
                rows=counts,
                carried_over=found["carried_over"],
                label_mean=fitting.label_mean(job, found),
                weight_mean=found["weight"] / counts.train,
                negatives_kept=job.sample.negatives * job.sample.source_negatives,
                profile=_profile(draft, parts, encoder, "train"),
                unknown_rates={
                    f.name: held_out[f.name].unknown_rate for f in encoder.features if f.encoding == "onehot"
                },
                cut_bags={f.name: found[cut_flag(f.stored)] for f in encoder.lists if found.get(cut_flag(f.stored))},
                recipe=Recipe(settings=settings, starts=reading.starts),
            )
            manifest.write(draft)
    _report(job, manifest)
    return Encoded(root, manifest)


def _current(root: Location, identity: str) -> Encoded | None:
    manifest = EncodedManifest.find(root)
    if manifest is None or manifest.fingerprint != identity:
        return None
    try:
        Encoded(root, manifest).verify(*SPLITS)
    except DataError as error:
        log.warning("%s", str(error).replace("Run `sparkwide encode --force`.", "Encoding again."))
        return None
    return Encoded(root, manifest)


def _write(
    reading: Reading, encoder: Encoder, parent: Parent | None, draft: Location
) -> tuple[Encoder, Measures, dict[str, tuple[Part, ...]]]:
    rows = preparing.arranged_rows(reading, encoder, parent)
    if fitting.needs_a_look(encoder):
        with preparing.fitted(reading, rows, encoder, parent, draft) as (encoder, found):
            return encoder, found, write_splits(_finished(reading, rows, encoder, draft), draft)
    observation = Observation()  # in the last stage of a job, Spark counts a task once however often it is tried
    parts = write_splits(_finished(reading, rows.observe(observation, *measures(encoder)), encoder, draft), draft)
    found = sql.observed(observation)
    return preparing.shaped(reading, encoder, found), found, parts


def _finished(reading: Reading, rows: DataFrame, encoder: Encoder, draft: Location) -> DataFrame:
    rows = stored(rows.where(KEPT), encoder, draft)
    rows = shuffled(rows.repartition(reading.partitions, ORDER) if moves_rows(encoder) else rows, reading.job)
    classes = sql.literals(encoder.target.classes)
    label = f"array_position(array({classes}), {LABEL}) - 1" if classes else LABEL
    outcomes = [(label, LABEL), (WEIGHT, WEIGHT)]
    columns = [*encoder.stored_columns, *([PASSTHROUGH] if PASSTHROUGH in rows.columns else []), SPLIT]
    return rows.selectExpr(*(f"coalesce(float({x}), 0F) AS {name}" for x, name in outcomes), *columns)


def _accounted(found: Measures, parts: dict[str, tuple[Part, ...]]) -> RowCounts:
    """The splits' counts come from the files themselves."""
    written = {split: sum(sum(part.row_groups) for part in parts[split]) for split in SPLITS}
    counts = RowCounts(**{key: found[key] for key in RowCounts.model_fields} | written)
    if sum(written.values()) + counts.dropped + counts.rejected != counts.read:
        raise SparkwideError(f"The rows do not add up ({counts}). Nothing is published; run again.")
    return counts


def _sample(root: Location, parts: dict[str, tuple[Part, ...]], encoder: Encoder, *splits: str) -> Block:
    files = [root / split / part.name for split in splits for part in parts[split]]
    return Block.of(encoder, first_rows(files, encoder.stored_columns, fitting.SAMPLE_ROWS))


def _profile(root: Location, parts: dict[str, tuple[Part, ...]], encoder: Encoder, *splits: str) -> Profile:
    if not any(parts[split] for split in splits):
        splits = ("train",)
    return profile_of(encoder, tally(encoder, _sample(root, parts, encoder, *splits)))


def _write_examples(reading: Reading, encoder: Encoder, root: Location) -> None:
    """A hash cannot be undone, so the report takes hashed values' names from some of the source's first rows."""
    if hashed := [f.stored for f in encoder.features if f.encoding in ("hash", "split_hash")]:
        examples = sql.collect_arrow(reading.texts(encoder, hashed).limit(_EXAMPLE_ROWS))
        with (root / EXAMPLES).create() as file:
            pq.write_table(examples, file)


def _report(job: Job, manifest: EncodedManifest) -> None:
    rows = manifest.rows
    log.info("encode: %s", ", ".join(f"{count:,} {name}" for name, count in rows if count or name in SPLITS))
    for name, count in manifest.cut_bags.items():
        log.info("encode: %s bags of %r were cut to their newest items (max_length).", f"{count:,}", name)
    for split in HELD_OUT:
        expected = (job.split.fraction(split) or 0) * getattr(job.sample, split) * rows.train
        if (count := getattr(rows, split)) < expected / 3:
            log.warning("The %s split has only %d rows. Are there few distinct rows, keys or times?", split, count)
