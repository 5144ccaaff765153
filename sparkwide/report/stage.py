"""Writes the report of a workdir, from all that the stages have left there about its model."""

from pyspark.sql import SparkSession

from sparkwide.artifacts.workdir import Workdir
from sparkwide.config import Job
from sparkwide.progress import log
from sparkwide.report.insights import Insights, gather
from sparkwide.report.page import render
from sparkwide.report.run import Run


def write_report(spark: SparkSession, job: Job) -> None:
    """Does nothing unless the workdir's model has been evaluated."""
    workdir = Workdir.of(job.workdir)
    if (run := Run.find(job)) is None:
        return
    insights = Insights.find(workdir.evaluation)
    if insights is None or insights.model_id != run.bundle.model_id:
        insights = gather(spark, run.bundle, run.encoded)
        insights.write(workdir.evaluation)
    workdir.report.write_bytes(render(run, insights).encode())
    log.info("report: %s", workdir.report)
