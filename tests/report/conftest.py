from types import SimpleNamespace

import pytest

from sparkwide.artifacts.workdir import Workdir
from sparkwide.report import write_report
from sparkwide.report.insights import Insights
from sparkwide.report.run import Run


@pytest.fixture(scope="session")
def report(spark, trained):
    write_report(spark, trained.job)
    workdir = Workdir.of(trained.job.workdir)
    insights = Insights.find(workdir.evaluation)
    return SimpleNamespace(
        run=Run.find(trained.job),
        insights=insights,
        features={feature.name: feature for feature in insights.features},
        html=workdir.report.read_bytes().decode(),
    )
