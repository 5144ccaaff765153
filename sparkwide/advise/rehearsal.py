"""Takes a job as far as fitting its encoder, and keeps nothing."""

import uuid
from contextlib import ExitStack
from dataclasses import dataclass

from pyspark.sql import SparkSession

from sparkwide.artifacts.location import Location
from sparkwide.artifacts.workdir import Workdir
from sparkwide.cluster import preflight
from sparkwide.config import Job
from sparkwide.encode import bad_rows, fitting, stage
from sparkwide.encode.arrange import arranged
from sparkwide.encode.measures import Measures, measures
from sparkwide.encode.reading import Reading
from sparkwide.encode.split import CONTENT
from sparkwide.errors import DataError
from sparkwide.features.layout import Layout, lay_out
from sparkwide.features.spec import Encoder
from sparkwide.pipeline import refuse_early
from sparkwide.spark import session
from sparkwide.store.encoded import HELD_OUT, RowCounts
from sparkwide.store.training import find_parent


@dataclass(frozen=True)
class Rehearsal:
    encoder: Encoder
    layout: Layout
    rows: RowCounts


def rehearse(spark: SparkSession, job: Job) -> Rehearsal:
    """Raises what `run` would raise before it trains."""
    refuse_early(spark, job)
    scratch = Workdir.of(job.workdir).root / f"_check-{uuid.uuid4().hex[:8]}"  # for vocabularies, which executors write
    with session.settings(spark, stage.SETTINGS), ExitStack() as cleanup:
        cleanup.callback(scratch.delete)
        encoder, found = _fit(Reading(spark, job), scratch, cleanup)
    fitting.label_mean(job, found)  # refuses a label with one class
    for split in HELD_OUT:
        if not found[split] and job.split.fraction(split) is None:
            raise DataError(
                f"The {split} split is empty, of {found['read']:,} rows read. Check split.{split}, or set it to 0."
            )
    layout = lay_out(job, encoder)
    preflight.check_room(spark, job.train, layout, job.train.workers)
    return Rehearsal(encoder, layout, RowCounts(**{key: found[key] for key in RowCounts.model_fields}))


def _fit(reading: Reading, scratch: Location, cleanup: ExitStack) -> tuple[Encoder, Measures]:
    job, parent = reading.job, find_parent(reading.job)
    encoder = stage.starting_encoder(reading, parent)
    with bad_rows.explained(reading.checked(encoder)):
        rows = reading.prepared(encoder, strict=not job.input.max_bad_rows)
        if parent and job.train.learn_held_out:
            rows = rows.unionByName(reading.held_out_by(parent.manifest.data.recipe, encoder))
        rows = arranged(rows.drop(CONTENT), job, reading.partitions)
        cleanup.callback(rows.persist().unpersist)
        found = rows.agg(*measures(encoder)).collect()[0].asDict()
        stage._need_training_rows(reading, encoder, found)
        shaped = fitting.fit_shapes(encoder, found)
        return fitting.fit_ids(rows, job, shaped, found, scratch, parent.root if parent else None), found
