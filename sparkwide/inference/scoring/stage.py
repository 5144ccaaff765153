"""Runs the score stage, which writes a model's predictions to a folder or a table and measures drift."""

import re

from pyspark.sql import DataFrame, Observation, SparkSession
from pyspark.sql import functions as F

from sparkwide.config import Job, Score, Source
from sparkwide.dataset import bad_rows
from sparkwide.dataset.context import context_of
from sparkwide.dataset.profile import empty_tally, profile_of
from sparkwide.encodings.encoder import Encoder
from sparkwide.errors import DataError, JobError, NoRows
from sparkwide.inference.scoring.choosing import scoring_model
from sparkwide.inference.scoring.columns import SEARCH_RECALL, added_columns, predictions_of
from sparkwide.inference.scoring.inputs import (
    Scored,
    of_source,
    of_test_split,
    open_for_scoring,
    rows_to_score,
)
from sparkwide.inference.scoring.outputs import Sum
from sparkwide.inference.scoring.recommendations import of_users
from sparkwide.inference.scoring.sinks import Folder, PredictionsManifest, Table
from sparkwide.inference.scoring.transform import check_columns
from sparkwide.online.join import UNMATCHED
from sparkwide.progress import log
from sparkwide.sources.formats import PROBLEM
from sparkwide.sources.formats.parquet import footers
from sparkwide.sources.source import SETTINGS
from sparkwide.spark import failures, session, sql
from sparkwide.storage import ownership
from sparkwide.storage.claims import claiming
from sparkwide.storage.fingerprints import fingerprint
from sparkwide.storage.location import Location
from sparkwide.storage.publishing import publishing
from sparkwide.storage.workdir import Workdir

_BATCH = "batch"
_UNMATCHED_DRIFT = 0.05


@claiming("score")
def score(spark: SparkSession, job: Job, frame: DataFrame | None = None, *, force: bool = False) -> PredictionsManifest:
    settings, workdir = check_settings(job), Workdir.of(job.workdir)
    bundle = scoring_model(job)
    source = _source(job, settings)
    if settings.top and bundle.encoder.target.classes:
        raise JobError("score.top needs a prediction that can be ordered, and a class is none.")
    tallies = None if session.is_remote(spark) else spark.sparkContext.accumulator(empty_tally(bundle.encoder), Sum())
    with session.settings(spark, SETTINGS), failures.translated():
        if bundle.encoder.target.RECOMMENDS:
            scored = of_users(spark, job, bundle, source, frame, tallies)
        elif settings.input:
            scored = of_source(spark, job, bundle, source, frame, tallies)
        else:
            scored = of_test_split(spark, job, bundle, frame, tallies)
        sink = _sink(spark, job, scored)
        choices = settings.model_dump(include={"top", "per", "reasons"}, exclude_defaults=True)
        identity = fingerprint(scored.version, bundle.model_id, source.keys, *([choices] if choices else []))
        if not force and scored.version and (current := sink.current()) and current.fingerprint == identity:
            log.info("score: up to date")
            return current.changed(target=str(sink))
        observation, written = Observation(), Observation()
        joins = {
            x.removeprefix(UNMATCHED): f"count_if({sql.name(x)})"
            for x in scored.rows.columns
            if x.startswith(UNMATCHED)
        }
        searched = {"search_recall": f"avg({SEARCH_RECALL})"} if SEARCH_RECALL in scored.rows.columns else {}
        figures = sql.aliased(rows="count(1)", rejected=f"count({PROBLEM})", **joins, **searched)
        counted = scored.rows.observe(observation, *figures)
        predictions = predictions_of(counted, bundle, settings, scored.keys)
        sink.check(predictions.schema)

        def write(folder: Location) -> PredictionsManifest:
            with bad_rows.explained(scored.checked):
                predictions.observe(written, F.expr("count(1) AS rows")).write.mode("append").parquet(folder.for_spark)
            if not session.is_local(spark):
                _check_arrived(folder, sql.observed(written).get("rows", 0), sink)
            counts = {"rows": 0, "rejected": 0} | sql.observed(observation)
            _set_aside(scored, counts["rejected"], source.max_bad_rows, workdir.score_rejected)
            if counts["rows"] == counts["rejected"]:
                raise _nothing_to_score(source, counts["rejected"], sink)
            profile, trained = (
                profile_of(bundle.encoder, tallies.value) if tallies else {},
                bundle.manifest.data.profile,
            )
            return PredictionsManifest(
                fingerprint=identity,
                model_id=bundle.model_id,
                target=str(sink),
                rows=counts["rows"],
                rejected=counts["rejected"],
                search_recall=counts.get("search_recall"),
                unmatched={name: counts[name] for name in joins},
                unknown={name: histogram.unknown for name, histogram in profile.items() if histogram.unknown},
                drift={
                    name: histogram.drift(trained[name])
                    for name, histogram in profile.items()
                    if _can_drift(bundle.encoder, name)
                },
            )

        manifest = sink.publish(predictions.schema, write)
    workdir.score_json.write_json(manifest.model_dump(mode="json"))
    log.info("score: %s rows by model %s to %s", f"{manifest.rows:,}", bundle.model_id, sink)
    if manifest.search_recall is not None:
        log.info("score: the index found %s of the exact best items.", f"{manifest.search_recall:.1%}")
    if tallies is None:
        log.warning("Drift and unknown values are not counted under Spark Connect, which has no accumulators.")
    if drifted := [f"{name} ({drift:.2f})" for name, drift in manifest.drift.items() if drift > settings.max_drift]:
        log.warning("These features have drifted from training: %s.", ", ".join(drifted))
    for name, count in manifest.unmatched.items():
        if _has_drifted(count, manifest.rows, before := bundle.manifest.data.unmatched.get(name, 0.0)):
            shares = f"{count / manifest.rows:.1%}", f"{before:.1%}"
            log.warning("%s finds no match for %s of the scored rows, against %s in training.", name, *shares)
    return manifest


def check_settings(job: Job) -> Score:
    if job.score is None:
        raise JobError("The job has no [score] section. Add one with a table or a path.")
    written = [*dict.fromkeys(_source(job, job.score).keys), *added_columns(job, job.score), *job.score.partition]
    written += [_BATCH] * (job.score.mode == "append")
    names = [name.lower() for name in written]
    if clashes := [name for name in names if names.count(name) > 1]:
        raise JobError(
            f"The predictions would have two columns {clashes[0]!r}. Rename the key with [derive], or the partition."
        )
    if not all(job.score.partition.values()):
        raise JobError("score.partition has an empty value. Give it one.")
    return job.score


def check_input(spark: SparkSession, job: Job, encoder: Encoder, frame: DataFrame | None = None) -> None:
    """Finds a missing column in the rows to score, before there is a model to score them with."""
    settings = check_settings(job)
    if settings.input and not (settings.model or encoder.target.RECOMMENDS):
        try:
            source = open_for_scoring(spark, job, encoder, _source(job, settings))
        except NoRows:  # The score stage reports this. Here it would pass for a day with no rows to learn.
            return
        rows = rows_to_score(encoder, source, context_of(spark, job, frame))
        check_columns(encoder, rows.schema, "score.input")


def _sink(spark: SparkSession, job: Job, scored: Scored) -> Table | Folder:
    """Returns the table or folder to write to.

    An appended batch is named by a digest of its rows, so a retry replaces that batch and nothing else.
    """
    settings = check_settings(job)
    partition = settings.partition | ({_BATCH: scored.content()} if settings.mode == "append" else {})
    return Table.of(spark, job, partition) if settings.table else Folder(Location.of(settings.path or ""), partition)


def _source(job: Job, settings: Score) -> Source:
    source = settings.input.read_like(job.input, with_filter=False) if settings.input else job.input
    per = [column for column in settings.per if column.lower() not in map(str.lower, source.keys)]
    return source.model_copy(update={"keys": (*source.keys, *per)}) if per else source


def _nothing_to_score(source: Source, rejected: int, sink: Table | Folder) -> DataError:
    """Returns the error for an input with no usable rows.

    An empty result never replaces earlier predictions, because an empty input has most often just not arrived yet.
    """
    if rejected:
        cause, fix = f"all {rejected:,} of its rows are bad", "Mend them"
    else:
        cause, fix = "it has no rows" + " that `where` keeps" * bool(source.where), "Check that its data has arrived"
    origin = source.origin or "the test split"
    kind = DataError if rejected else NoRows
    return kind(f"There is nothing to score in {origin}: {cause}. {fix}. What {sink} held is left as it was.")


def _check_arrived(folder: Location, rows: int, sink: Table | Folder) -> None:
    """Checks that the driver sees all written rows, since executors that write to their local disks report success."""
    files = [file for file in folder.files() if re.fullmatch(r"part-[^/]*\.parquet", file.location.relative_to(folder))]
    if (found := sum(footer.rows for footer in footers(files))) < rows:
        raise JobError(f"Spark wrote {rows:,} rows for {sink}, and the driver finds {found:,}. Use shared storage.")


def _has_drifted(count: int, rows: int, before: float) -> bool:
    """Returns whether a share of the rows lies further from that of training than chance and `_UNMATCHED_DRIFT`."""
    return abs(count / rows - before) > max(_UNMATCHED_DRIFT, 3 * (before * (1 - before) / rows) ** 0.5)


def _can_drift(encoder: Encoder, name: str) -> bool:
    """Returns whether drift is meaningful for this feature.

    It is not if the feature differs from training by design, because it reads a column that is known only in training
    or holds statistics of other rows. Nor is it for the items and histories of retrieval, which scores users, or for a
    part of the calendar, in which one day's rows always differ from those of many days.
    """
    feature = encoder.by_name[name]
    is_of_a_list = encoder.target.RECOMMENDS and (feature.of_item or feature.is_bag)
    parts = (feature, *map(encoder.member, feature.columns))
    is_of_the_calendar = any(part.follows_the_calendar for part in parts if part)
    return not (is_of_a_list or is_of_the_calendar or feature.READS_LABELS or encoder.fixed.keys() & feature.columns)


def _set_aside(scored: Scored, count: int, limit: int, folder: Location) -> None:
    if count > limit:
        raise bad_rows.too_many(scored.checked, count, limit)
    if count:
        with publishing(folder) as draft:
            bad_rows.set_aside(scored.checked, count, draft, folder)
    else:
        ownership.remove(folder)
