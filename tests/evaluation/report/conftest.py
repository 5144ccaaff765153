from types import SimpleNamespace

import pytest

from sparkwide.evaluation.report.insights import Insights
from sparkwide.evaluation.report.run import Run
from sparkwide.evaluation.report.stage import write_report
from sparkwide.storage.workdir import Workdir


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
