"""Writes the report of a workdir, from all that the stages have left there about its model."""

from pyspark.sql import SparkSession

from sparkwide.config import Job
from sparkwide.evaluation.report.insights import Insights, gather
from sparkwide.evaluation.report.page import render
from sparkwide.evaluation.report.run import Run
from sparkwide.progress import log
from sparkwide.storage.workdir import Workdir


def write_report(spark: SparkSession, job: Job) -> None:
    """Writes report.html, or does nothing if the workdir's model has not been evaluated."""
    workdir = Workdir.of(job.workdir)
    if (run := Run.find(job)) is None:
        return
    insights = Insights.find(workdir.evaluation)
    if insights is None or insights.model_id != run.bundle.model_id:
        insights = gather(spark, run.bundle.as_judged(workdir), run.encoded).changed(model_id=run.bundle.model_id)
        insights.write(workdir.evaluation)
    workdir.report.write_bytes(render(run, insights).encode())
    log.info("report: %s", workdir.report)
