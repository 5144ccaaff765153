"""Gives the transforms their context for a job, in the same way for encoding, the gate and scoring."""

from contextlib import suppress

from pyspark.sql import DataFrame, SparkSession

from sparkwide.config import Job
from sparkwide.dataset.encoded import HELD_OUT
from sparkwide.dataset.parent import find_parent
from sparkwide.errors import JobError, NoFiles, NoRows
from sparkwide.sources.source import OpenSource, given
from sparkwide.transforms.context import Context, Remembered


def context_of(spark: SparkSession, job: Job, frame: DataFrame | None = None) -> Context:
    """Returns the context whose log is `frame` or `[input]`, and any held-out splits that have sources of their own."""

    def parent() -> Remembered | None:
        with suppress(JobError):  # The encode stage reports a missing parent, and later stages may outlive it.
            if found := find_parent(job):
                return Remembered(found.manifest.encoder, found.root)
        return None

    def logs() -> list[OpenSource]:
        try:
            if frame is None and not job.input.origin:
                return []
            main = context.open(job.input) if frame is None else given(job.input, frame)
        except (NoFiles, NoRows):
            return []
        return [main, *(context.open(x).having(main.columns) for x in map(job.source_of, HELD_OUT) if x)]

    return (context := Context(spark, job, logs, find_parent=parent))
