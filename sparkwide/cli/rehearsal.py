"""Encodes a job's data as a dry run for `sparkwide check`, and keeps no output."""

import uuid
from contextlib import ExitStack
from dataclasses import dataclass

from pyspark.sql import SparkSession

from sparkwide.advice.choosing import completed
from sparkwide.config import Job
from sparkwide.config.defaults import with_defaults
from sparkwide.dataset.curriculum.shelf import Shelf
from sparkwide.dataset.encoded import RowCounts
from sparkwide.dataset.parent import find_parent
from sparkwide.dataset.plan import Plan
from sparkwide.dataset.stage import build
from sparkwide.encodings.encoder import Encoder
from sparkwide.models.layout import Layout
from sparkwide.models.planning import lay_out
from sparkwide.pipeline import refuse_early
from sparkwide.sources import source
from sparkwide.spark import session
from sparkwide.storage.workdir import Workdir
from sparkwide.training.cluster import preflight


@dataclass(frozen=True)
class Rehearsal:
    job: Job
    encoder: Encoder
    layout: Layout
    rows: RowCounts


def rehearse(spark: SparkSession, job: Job) -> Rehearsal:
    """Encodes the data into a scratch folder, and raises any error that `run` would raise before it trains."""
    job = completed(spark, job)
    scratch = Workdir.of(job.workdir).root / f"_check-{uuid.uuid4().hex[:8]}"
    with session.settings(spark, source.SETTINGS), ExitStack() as cleanup:
        cleanup.callback(scratch.delete)
        parent = find_parent(job)
        plan = Plan(spark, job, scratch=scratch / "_timelines")
        encoder = plan.encoder(parent)
        refuse_early(spark, job, encoder)
        manifest = build(plan, encoder, parent, Shelf(None, scratch, scratch))
    job = with_defaults(job, manifest.recipe.defaults)
    layout = lay_out(job, manifest.encoder)
    preflight.check_room(spark, job.train, layout, job.train.workers)
    return Rehearsal(job, manifest.encoder, layout, manifest.rows)
