"""The rows to score, with the model's outputs: a source of their own, or the test split."""

from collections.abc import Callable
from dataclasses import dataclass

from pyspark.sql import DataFrame, SparkSession

from sparkwide.config import Job, Source
from sparkwide.dataset import bad_rows
from sparkwide.dataset.batch import PASSTHROUGH
from sparkwide.dataset.parquet import read_split
from sparkwide.dataset.reading import Reading
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.resolve import find_column
from sparkwide.encodings.spec import NUMERICAL
from sparkwide.errors import JobError
from sparkwide.inference.scoring import udf
from sparkwide.inference.scoring.transform import OUTPUTS, checked_tokens, with_derived, with_outputs
from sparkwide.models.bundle import Bundle
from sparkwide.sources import history
from sparkwide.sources.derive import mentioned
from sparkwide.sources.formats import PROBLEM
from sparkwide.sources.source import Opened, open_source, visible
from sparkwide.spark import sql
from sparkwide.storage.manifests import fingerprint
from sparkwide.training.plan import Training

KEYS = "_sparkwide_keys"


@dataclass(frozen=True)
class Scored:
    rows: DataFrame
    """With OUTPUTS, PROBLEM and, if there are keys, a struct of them."""
    identity: str
    """Of the input, whatever the model."""
    versioned: bool = True
    checked: tuple[bad_rows.Checked, ...] = ()


def of_test_split(
    spark: SparkSession, job: Job, bundle: Bundle, frame: DataFrame | None, tallies: udf.Tallies
) -> Scored:
    encoded = Training.of(job).encoded
    if not encoded.rows("test"):
        raise JobError("There is no test split to score. Set split.test, or give [score.input].")
    identity = encoded.manifest.fingerprint
    if bundle.manifest.encoded != identity:  # another encoder made this model, so it needs the raw rows
        reading = Reading(spark, job, frame, encoded.manifest.recipe.starts)
        raw = sql.select(reading.replay(encoded.encoder, "test"), {PROBLEM: "CAST(NULL AS STRING)"}, keep=True)
        rows = with_outputs(
            bundle, with_derived(bundle.encoder, _with_keys(raw, job.input)), strict=True, tallies=tallies
        )
        return Scored(rows, identity)
    rows = read_split(spark, encoded, "test")
    keys = [
        find_column(key, rows.select(f"{PASSTHROUGH}.*").columns, "input.keys") for key in dict.fromkeys(job.input.keys)
    ]
    columns = {PROBLEM: "CAST(NULL AS STRING)"}
    if keys:
        columns[KEYS] = f"struct({', '.join(f'{PASSTHROUGH}.{sql.name(key)}' for key in keys)})"
    return Scored(sql.select(rows, columns, keep=True).withColumn(OUTPUTS, udf.of_stored(bundle, tallies)), identity)


def open_for_scoring(
    spark: SparkSession, job: Job, encoder: Encoder, source: Source
) -> tuple[bad_rows.Checked, Callable[[Opened], DataFrame]]:
    """The source, and the way from it to rows with their derived columns, histories and keys."""
    numbers = [column for f in encoder.features if f.encoding in NUMERICAL for column in f.columns]
    outcomes = [column for column in (job.label.column, job.label.weight) if column]

    def rows_of(opened: Opened) -> DataFrame:
        log_columns = (
            [job.history.user, job.history.item, job.history.time, *job.history.attributes] if job.history else []
        )
        types = {column: opened.kind_of(column) for column in mentioned([source.where], visible(opened.frame))}
        rows = with_derived(
            encoder.changed(types=types | encoder.types),
            opened.frame,
            [*source.keys, *log_columns],
            source.where,
            opened.partition_columns,
        )
        if job.history and f"{job.history.item}_history".lower() not in map(str.lower, rows.columns):
            every_row = job.history.model_copy(update={"min_length": 0})
            rows = history.with_histories(rows, every_row, opened.is_numeric(rows, job.history.time))
        return _with_keys(rows, source)

    def check(opened: Opened) -> DataFrame:
        projection, _ = checked_tokens(encoder, rows_of(opened))
        return projection.select({PROBLEM: projection.problem()}, keep=True)

    opened = open_source(spark, source, numbers, encoder.derive, outcomes)
    return bad_rows.Checked(opened, check), rows_of


def of_source(spark: SparkSession, job: Job, bundle: Bundle, source: Source, tallies: udf.Tallies) -> Scored:
    checked, rows_of = open_for_scoring(spark, job, bundle.encoder, source)
    rows = with_outputs(
        bundle, rows_of(checked.opened), strict=not source.max_bad_rows, explained=False, tallies=tallies
    )
    version = checked.opened.version
    return Scored(rows, fingerprint(source, version), version is not None, (checked,))


def _with_keys(rows: DataFrame, source: Source) -> DataFrame:
    keys = [find_column(key, visible(rows), "keys") for key in dict.fromkeys(source.keys)]
    return rows.selectExpr("*", f"{sql.struct(keys)} AS {KEYS}") if keys else rows
