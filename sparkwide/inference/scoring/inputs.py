"""Reads the rows to score, from `[score.input]` or the test split, and adds the model's outputs to them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from sparkwide import transforms
from sparkwide.config import Job, Source
from sparkwide.dataset.bad_rows import Checked
from sparkwide.dataset.batch import PASSTHROUGH
from sparkwide.dataset.catalogue import side_columns
from sparkwide.dataset.context import context_of
from sparkwide.dataset.encoded import Encoded, EncodedManifest
from sparkwide.dataset.parquet import read_split
from sparkwide.dataset.plan import Plan
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.resolve import find_column
from sparkwide.errors import JobError
from sparkwide.inference.scoring.outputs import Scorer, Tallies
from sparkwide.inference.scoring.transform import check_columns, with_outputs
from sparkwide.models.bundle import Bundle
from sparkwide.online.join import UNMATCHED
from sparkwide.sources.derive import named
from sparkwide.sources.formats import PROBLEM
from sparkwide.sources.rows import Rows, columns_of, visible
from sparkwide.sources.source import OpenSource, open_source
from sparkwide.spark.arrow import with_columns
from sparkwide.storage.fingerprints import fingerprint
from sparkwide.storage.workdir import Workdir
from sparkwide.training.plan import Training
from sparkwide.transforms.context import Context, Remembered
from sparkwide.values.types import plain


@dataclass(frozen=True)
class Scored:
    rows: DataFrame
    """The scored rows, with the columns in `keys`, OUTPUTS, PROBLEM, and UNMATCHED for each join."""
    keys: Sequence[str]
    version: str | None
    """A fingerprint of the input that does not depend on the model, or None if the input has no version."""
    content: Callable[[], str]
    """A function that returns a digest of these rows' values. It may take a pass over the rows."""
    checked: tuple[Checked, ...] = ()


def of_test_split(
    spark: SparkSession, job: Job, bundle: Bundle, frame: DataFrame | None, tallies: Tallies | None
) -> Scored:
    encoded, wanted = _as_encoded(job), job.held_out_keys
    if is_own := bundle.manifest.encoded == encoded.manifest.fingerprint:
        bundle = bundle.as_judged(Workdir.of(job.workdir))
    scorer = Scorer.of(bundle, strict=not job.input.max_bad_rows, tallies=tallies, reasons=_reasons(job))
    if not encoded.rows("test"):
        raise JobError("There is no test split to score. Set split.test, or give [score.input].")
    if is_own:
        rows = read_split(spark, encoded, "test")
        carried = rows.schema.field(PASSTHROUGH).type if wanted else pa.struct([])
        keys = _keys(wanted, carried.names)

        def score(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                yield pa.record_batch({x: batch[PASSTHROUGH].field(x) for x in keys} | dict(scorer.of_stored(batch)))

        read = [*encoded.encoder.stored_columns, *[PASSTHROUGH] * bool(keys)]
        scored = rows.map(score, read, pa.schema([*map(carried.field, keys), *scorer.schema]))
    else:  # The model was trained with another encoder, so it needs the raw rows.
        plan = Plan(spark, job, frame, encoded.manifest.recipe)
        raw = plan.replay(encoded.encoder, "test")
        scored, keys = with_outputs(bundle, raw, scorer, plan), _keys(wanted, visible(raw.columns))
    manifest = encoded.manifest
    return Scored(scored, keys, manifest.fingerprint, lambda: manifest.test_digest or manifest.fingerprint)


def _as_encoded(job: Job) -> Encoded:
    """Opens the job's encoded rows, even if the model that they continued has since been rolled back or pruned."""
    manifest = EncodedManifest.find(Encoded.folder(job))
    return Encoded.of(job, manifest.parent) if manifest else Training.of(job).encoded


def of_source(
    spark: SparkSession, job: Job, bundle: Bundle, settings: Source, frame: DataFrame | None, tallies: Tallies | None
) -> Scored:
    source = open_for_scoring(spark, job, bundle.encoder, settings)
    context = context_for(spark, job, bundle, frame)
    rows = rows_to_score(bundle.encoder, source, context)
    versions = [source.version, *(timeline.manifest.fingerprint for timeline in context.timelines.values())]
    unmatched = [name for name in rows.schema.names if name.startswith(UNMATCHED)]
    scorer = Scorer.of(bundle, strict=not settings.max_bad_rows, tallies=tallies, reasons=_reasons(job))
    keys, read = (
        _keys(settings.keys, visible(rows.schema.names)),
        check_columns(bundle.encoder, rows.schema, "score.input"),
    )

    def check(source: OpenSource) -> DataFrame:
        lenient, problems = Scorer.of(bundle, strict=False), pa.schema({PROBLEM: pa.string()})
        whole = rows_to_score(bundle.encoder, source, context, whole=True)
        return with_columns(whole.frame, lenient.of_raw, problems)

    return Scored(
        _mapped(rows, scorer, read, [*keys, *unmatched]),
        keys,
        fingerprint(settings, *versions) if all(versions) else None,
        lambda: digest_of(
            transforms.for_scoring(transforms.of_model(bundle.encoder)[:1], source, context, ()).rows, source.columns
        ),
        (Checked(source, check),),
    )


def open_for_scoring(spark: SparkSession, job: Job, encoder: Encoder, settings: Source) -> OpenSource:
    numbers = [column for f in encoder.features if f.READS_NUMBERS for column in f.columns]
    outcomes = job.outcome_columns
    source = open_source(spark, settings, numbers, encoder.derive, outcomes)
    made = {*outcomes, *(name for step in encoder.transforms for name in step.makes)}
    needed = [column for column in (*encoder.scoring_columns, *encoder.sql_columns) if column not in made]
    needed = [x for x in needed if x not in side_columns(encoder, of_item=True)]
    if not named(needed, source.columns) or (filled := source.having(needed)) is source:
        return source
    rows, has_unread_keys = source.rows.frame.count(), len(filled.columns) > len({*needed, *settings.keys})
    for column in set(filled.columns) - set(source.columns):
        encoder.spelling_of(column).refuse_if_absent(column, rows, has_unread_keys=has_unread_keys)
    return filled


def context_for(spark: SparkSession, job: Job, bundle: Bundle, frame: DataFrame | None) -> Context:
    """Returns the context in which a model scores: with the job's log and side tables, or else with its own."""
    return replace(context_of(spark, job, frame), model=Remembered(bundle.encoder, bundle.root))


def rows_to_score(encoder: Encoder, source: OpenSource, context: Context, *, whole: bool = False) -> Rows:
    """Returns the source's rows after the model's transforms. Unless `whole` is set, unread columns may be gone."""
    wanted = [*encoder.scoring_columns, *source.settings.keys]
    return transforms.for_scoring(transforms.of_model(encoder), source, context, wanted, keeps_all=whole).rows


def _reasons(job: Job) -> int:
    return job.score.reasons if job.score else 0


def _keys(keys: Sequence[str], columns: list[str]) -> list[str]:
    return list(dict.fromkeys(find_column(key, columns, "keys") for key in keys))


def _mapped(rows: Rows, scorer: Scorer, read: list[str], keys: list[str]) -> DataFrame:
    """Scores the rows in Spark's tasks, which return only the keys and the outputs."""

    def score(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in filter(len, batches):
            yield pa.record_batch({key: plain(batch[key]) for key in keys} | dict(scorer.of_raw(batch)))

    return rows.map(
        score, list(dict.fromkeys([*read, *keys])), pa.schema([*map(rows.schema.field, keys), *scorer.schema])
    )


def digest_of(rows: Rows, columns: list[str]) -> str:
    def digests(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        total = sum(int(columns_of(batch).digest(columns).sum()) for batch in batches)
        yield pa.record_batch({"digest": [str(total)]})

    found = rows.map(digests, columns, pa.schema({"digest": pa.string()})).collect()
    return f"{sum(int(row[0]) for row in found) % 2**64:016x}"
