"""Completes a job that lists no features with all that `init` would write for its data.

The choice is made once, and stored with the encoded data and in the bundle. Later stages, later days and warm starts
take it from there.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from sparkwide.advice.proposal import Wishes, propose
from sparkwide.advice.sample import shown
from sparkwide.advice.sampling import draw
from sparkwide.config import Job
from sparkwide.config.loading import with_chosen
from sparkwide.dataset.curriculum.shelf import Shelf, store_of
from sparkwide.dataset.encoded import Encoded, EncodedManifest, Recipe
from sparkwide.dataset.parent import BundleData, find_parent
from sparkwide.dataset.plan import Plan
from sparkwide.dataset.recipe import changed_keys
from sparkwide.errors import DataError, JobError, SparkwideError
from sparkwide.progress import log
from sparkwide.sources.derive import needed_by, words
from sparkwide.sources.source import SETTINGS
from sparkwide.spark import session
from sparkwide.storage.location import Location
from sparkwide.storage.pointer import Pointer
from sparkwide.storage.workdir import Workdir


def completed(spark: SparkSession, job: Job, frame: DataFrame | None = None, *, force: bool = False) -> Job:
    """Returns the job to encode. `force` chooses again, unless the job continues a model or shares stored days."""
    if job.features:
        return job
    if parent := find_parent(job):
        if not parent.manifest.data.recipe.chosen:
            raise JobError("The job of train.init_from's model listed its [[features]]. List them in this job too.")
        return with_chosen(job, parent.manifest.data.recipe.chosen)
    if chosen := next((recipe.chosen for recipe in _of_stored_days(job) if recipe.chosen), None):
        return with_chosen(job, chosen)
    return (not force and _as_encoded(spark, job, frame)) or with_chosen(job, _choose(spark, job, frame))


def remembered(job: Job) -> Job:
    """Returns the job as `completed` gave it to the encode stage, or as it is if nothing has been encoded."""
    chosen = None if job.features else next((recipe.chosen for recipe in _recipes(job) if recipe.chosen), None)
    return with_chosen(job, chosen) if chosen else job


def _recipes(job: Job) -> Iterator[Recipe]:
    if encoded := EncodedManifest.find(Encoded.folder(job)):
        yield encoded.recipe
    scorer, live = job.score.model if job.score else None, job.promote.to if job.promote else None
    for path in filter(None, [str(Workdir.of(job.workdir).model), scorer, live, job.train.init_from]):
        if (folder := Pointer.follow(Location.of(path))) and (model := BundleData.find(folder)):
            yield model.data.recipe


def _of_stored_days(job: Job) -> Iterator[Recipe]:
    if store := store_of(job):
        shelf = Shelf(store, store, store)
        yield from (day.manifest.recipe for date in sorted(shelf.dates(), reverse=True) for day in shelf.of_day(date))


def _as_encoded(spark: SparkSession, job: Job, frame: DataFrame | None) -> Job | None:
    """Returns the job with the choice that its encoded data holds, if neither its settings nor its input changed."""
    if (encoded := EncodedManifest.find(Encoded.folder(job))) and encoded.recipe.chosen:
        with suppress(SparkwideError), session.settings(spark, SETTINGS):  # The earlier choice may no longer fit.
            earlier = with_chosen(job, encoded.recipe.chosen)
            version = Plan(spark, earlier, frame).main.version
            if version and version == encoded.sources["input"] and not changed_keys(earlier, encoded.recipe.settings):
                return earlier
    return None


def _choose(spark: SparkSession, job: Job, frame: DataFrame | None) -> dict[str, Any]:
    for section, is_given in {"[[join]]": job.join, "[[aggregate]]": job.aggregate, "[history]": job.history}.items():
        if is_given:
            raise JobError(f"Features are not chosen for a job with {section}. List them as [[features]].")
    label, drawing = job.label, partial(draw, spark, job.input, derive=job.derive, frame=frame)
    others = [*job.outcome_columns, *(x.exposure for x in job.every_label if x.exposure)]
    others += words(needed_by(others, job.derive).values())  # What a label is made from would give it away.
    wishes = Wishes(
        task=label.task if label.model_fields_set & {"task", "loss"} else None,
        positive=label.positive,
        group=job.label_group,
        exclude=[name for name in others if name.lower() != label.column.lower()],
        split=job.split if "split" in job.model_fields_set and job.split.by != "files" else None,
        seed=job.seed,
        reads_labels=not job.label_time,
    )
    try:
        proposal = propose(drawing(), job.input, label.column, wishes, drawing)
    except (DataError, JobError) as error:
        raise DataError(f"The job lists no [[features]], and they cannot be chosen as `init` would: {error}") from None
    log.info("encode: features are chosen from %d column(s), as `sparkwide init` would.", proposal.used_columns)
    for name, reason in proposal.left_out.items():
        log.info("encode: %s is left out: %s.", shown(name), reason)
    for warning in proposal.warnings:
        log.warning("%s.", warning)
    return proposal.sections
