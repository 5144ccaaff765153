"""The score stage."""

from collections.abc import Callable
from dataclasses import dataclass

from pyspark.sql import DataFrame, Observation, SparkSession
from pyspark.sql import functions as F

from sparkwide.artifacts.location import Location
from sparkwide.artifacts.manifests import fingerprint
from sparkwide.artifacts.publishing import publishing
from sparkwide.artifacts.workdir import Workdir
from sparkwide.config import Job, Score, Source
from sparkwide.encode import bad_rows, history
from sparkwide.encode import stage as encoding
from sparkwide.encode.derive import mentioned, words
from sparkwide.encode.reading import Reading
from sparkwide.encode.source import Opened, open_source, visible
from sparkwide.errors import JobError
from sparkwide.features.batch import CARRIED
from sparkwide.features.profile import empty_tally, profile_of
from sparkwide.features.resolve import find_column
from sparkwide.features.spec import NUMERICAL, Encoder
from sparkwide.formats import PROBLEM
from sparkwide.progress import log
from sparkwide.score import udf
from sparkwide.score.sinks import Folder, PredictionsManifest, Table
from sparkwide.score.transform import (
    MODEL_ID,
    OUTPUTS,
    PREDICTION,
    PROBABILITIES,
    checked_tokens,
    with_derived,
    with_outputs,
)
from sparkwide.spark import session, sql
from sparkwide.store.bundle import Bundle
from sparkwide.store.training import Training

_BATCH = "batch"
_KEYS = "_sparkwide_keys"


@dataclass(frozen=True)
class Scored:
    rows: DataFrame
    """With OUTPUTS, PROBLEM and, if there are keys, a struct of them."""
    identity: str
    """Of the input, whatever the model."""
    versioned: bool = True
    checked: tuple[bad_rows.Checked, ...] = ()


def score(spark: SparkSession, job: Job, frame: DataFrame | None = None, *, force: bool = False) -> PredictionsManifest:
    settings, workdir = check_settings(job), Workdir.of(job.workdir)
    bundle = Bundle.open(Location.of(settings.model)) if settings.model else own_model(job)
    source = settings.input.read_like(job.input, with_filter=False) if settings.input else job.input
    tallies = spark.sparkContext.accumulator(empty_tally(bundle.encoder), udf.Sum())
    with session.settings(spark, udf.SETTINGS):
        scored = (
            _of_source(spark, job, bundle, source, tallies)
            if settings.input
            else _of_test_split(spark, job, bundle, frame, tallies)
        )
        partition = settings.partition | ({_BATCH: scored.identity} if settings.mode == "append" else {})
        sink = (
            Table(spark, settings.table, partition, workdir.root)
            if settings.table
            else Folder(Location.of(settings.path or ""), partition)
        )
        identity = fingerprint(scored.identity, bundle.model_id, source.keys)
        if not force and scored.versioned and (current := sink.current()) and current.fingerprint == identity:
            log.info("score: up to date")
            return current
        observation = Observation()
        counted = scored.rows.observe(observation, F.expr("count(1) AS rows"), F.expr(f"count({PROBLEM}) AS rejected"))
        predictions = _predictions(counted, bundle, source)
        sink.check(predictions.schema)

        def write(folder: Location) -> PredictionsManifest:
            with bad_rows.explained(scored.checked):
                predictions.write.mode("append").parquet(folder.for_spark)
            counts = {"rows": 0, "rejected": 0} | sql.observed(observation)
            _set_aside(scored, counts["rejected"], source.max_bad_rows, workdir.root / "score-rejected")
            profile, trained = profile_of(bundle.encoder, tallies.value), bundle.manifest.data.profile
            return PredictionsManifest(
                fingerprint=identity,
                model_id=bundle.model_id,
                **counts,
                unknown={name: histogram.unknown for name, histogram in profile.items() if histogram.unknown},
                drift={
                    name: histogram.drift(trained[name])
                    for name, histogram in profile.items()
                    if not set(bundle.encoder.by_name[name].columns) & set(bundle.encoder.fixed)
                },
            )

        manifest = sink.publish(predictions.schema, write)
    workdir.score_json.write_json(manifest.model_dump(mode="json"))
    log.info("score: %s rows by model %s to %s", f"{manifest.rows:,}", bundle.model_id, sink)
    if drifted := [f"{name} ({drift:.2f})" for name, drift in manifest.drift.items() if drift > settings.max_drift]:
        log.warning("These features have drifted from training: %s.", ", ".join(drifted))
    return manifest


def check_settings(job: Job) -> Score:
    if job.score is None:
        raise JobError("The job has no [score] section. Add one with a table or a path.")
    keys = job.score.input.read_like(job.input, with_filter=False).keys if job.score.input else job.input.keys
    written = [*dict.fromkeys(keys), PREDICTION, MODEL_ID, *job.score.partition]
    written += [PROBABILITIES] * (job.label.task == "multiclass") + [_BATCH] * (job.score.mode == "append")
    names = [name.lower() for name in written]
    if clashes := [name for name in names if names.count(name) > 1]:
        raise JobError(
            f"The predictions would have two columns {clashes[0]!r}. Rename the key with [derive], or the partition."
        )
    if not all(job.score.partition.values()):
        raise JobError("score.partition has an empty value. Give it one.")
    return job.score


def check_input(spark: SparkSession, job: Job, encoder: Encoder) -> None:
    """Finds a missing column in the rows to score, before there is a model to score them with."""
    settings = check_settings(job)
    if settings.input and not settings.model:
        checked, _ = open_for_scoring(spark, job, encoder, settings.input.read_like(job.input, with_filter=False))
        checked.check(checked.opened)


def own_model(job: Job) -> Bundle:
    """The workdir's model. If the data that made it is still there, the job must not have changed since."""
    workdir = Workdir.of(job.workdir)
    return Training.of(job).model() if workdir.encoded.exists() else Bundle.open(workdir.model)


def _of_test_split(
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
    rows = encoding.read_split(spark, encoded, "test")
    keys = [
        find_column(key, rows.select(f"{CARRIED}.*").columns, "input.keys") for key in dict.fromkeys(job.input.keys)
    ]
    columns = {PROBLEM: "CAST(NULL AS STRING)"}
    if keys:
        columns[_KEYS] = f"struct({', '.join(f'{CARRIED}.{sql.name(key)}' for key in keys)})"
    return Scored(sql.select(rows, columns, keep=True).withColumn(OUTPUTS, udf.of_stored(bundle, tallies)), identity)


def open_for_scoring(
    spark: SparkSession, job: Job, encoder: Encoder, source: Source
) -> tuple[bad_rows.Checked, Callable[[Opened], DataFrame]]:
    """The source, and the way from it to rows with their derived columns, histories and keys."""
    as_numbers = {c.lower() for f in encoder.features if f.encoding in NUMERICAL for c in f.columns} | words(
        [*encoder.derive.values(), source.where]
    )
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
        return projection.select({PROBLEM: projection.problem}, keep=True)

    opened = open_source(spark, source, lambda column: column.lower() in as_numbers, outcomes)
    return bad_rows.Checked(opened, check), rows_of


def _of_source(spark: SparkSession, job: Job, bundle: Bundle, source: Source, tallies: udf.Tallies) -> Scored:
    checked, rows_of = open_for_scoring(spark, job, bundle.encoder, source)
    rows = with_outputs(bundle, rows_of(checked.opened), strict=not source.max_bad_rows, tallies=tallies)
    version = checked.opened.version
    return Scored(rows, fingerprint(source, version), version is not None, (checked,))


def _with_keys(rows: DataFrame, source: Source) -> DataFrame:
    keys = [sql.name(find_column(key, visible(rows), "keys")) for key in dict.fromkeys(source.keys)]
    return rows.selectExpr("*", f"struct({', '.join(keys)}) AS {_KEYS}") if keys else rows


def _predictions(rows: DataFrame, bundle: Bundle, source: Source) -> DataFrame:
    return rows.select(
        *([f"{_KEYS}.*"] if source.keys else []),
        udf.prediction_of(bundle.encoder, F.col(OUTPUTS)).alias(PREDICTION),
        *([F.col(OUTPUTS).alias(PROBABILITIES)] if bundle.encoder.target.classes else []),
        F.lit(bundle.model_id).alias(MODEL_ID),
    )


def _set_aside(scored: Scored, count: int, limit: int, folder: Location) -> None:
    if count > limit:
        raise bad_rows.too_many(scored.checked, count, limit)
    if count:
        with publishing(folder) as draft:
            bad_rows.set_aside(scored.checked, count, draft, folder)
    else:
        folder.delete()
