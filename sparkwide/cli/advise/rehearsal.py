"""Takes a job as far as fitting its encoder, and keeps nothing."""

import uuid
from contextlib import ExitStack
from dataclasses import dataclass

from pyspark.sql import SparkSession

from sparkwide.config import Job
from sparkwide.dataset import bad_rows, preparing
from sparkwide.dataset.encoded import RowCounts
from sparkwide.dataset.parent import find_parent
from sparkwide.dataset.reading import Reading
from sparkwide.encodings.encoder import Encoder
from sparkwide.models.layout import Layout, lay_out
from sparkwide.pipeline import refuse_early
from sparkwide.sources import source
from sparkwide.spark import session
from sparkwide.storage.workdir import Workdir
from sparkwide.training.cluster import preflight


@dataclass(frozen=True)
class Rehearsal:
    encoder: Encoder
    layout: Layout
    rows: RowCounts


def rehearse(spark: SparkSession, job: Job) -> Rehearsal:
    """Raises what `run` would raise before it trains."""
    scratch = Workdir.of(job.workdir).root / f"_check-{uuid.uuid4().hex[:8]}"  # for vocabularies, which executors write
    with session.settings(spark, source.SETTINGS), ExitStack() as cleanup:
        cleanup.callback(scratch.delete)
        reading, parent = Reading(spark, job), find_parent(job)
        encoder = preparing.starting_encoder(reading, parent)
        refuse_early(spark, job, encoder)
        rows = preparing.arranged_rows(reading, encoder, parent)
        cleanup.enter_context(bad_rows.explained(reading.checked(encoder)))
        encoder, found = cleanup.enter_context(preparing.fitted(reading, rows, encoder, parent, scratch))
    layout = lay_out(job, encoder)
    preflight.check_room(spark, job.train, layout, job.train.workers)
    return Rehearsal(encoder, layout, RowCounts(**{key: found[key] for key in RowCounts.model_fields}))
