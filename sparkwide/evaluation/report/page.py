"""Renders a run and its insights as HTML. This needs neither a Spark session nor the model's weights."""

import math
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from sparkwide._version import __version__
from sparkwide.evaluation import judging
from sparkwide.evaluation.intervals import ENOUGH
from sparkwide.evaluation.report import names, wording
from sparkwide.evaluation.report.confusion import confusion_of
from sparkwide.evaluation.report.headline import headline_of
from sparkwide.evaluation.report.insights import Insights
from sparkwide.evaluation.report.plots import charts_of
from sparkwide.evaluation.report.run import Run
from sparkwide.host import readable_bytes


def render(run: Run, insights: Insights) -> str:
    template = templates().get_template("report.html")
    return template.render(
        run=run,
        insights=insights,
        model=run.bundle.manifest,
        data=run.encoded.manifest,
        target=run.bundle.encoder.target,
        loss=judging.loss_of(run.metrics)[0],
        main=judging.main_metrics(run.titles),
        cautions=list(judging.cautions(run.job, run.evaluation.metrics, run.training)),
        headline=headline_of(run),
        charts=charts_of(run),
        confusion=confusion_of(run.metrics),
        later_labels=[(own, headline_of(own), charts_of(own)) for own in run.later_labels],
        version=__version__,
    )


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("sparkwide.evaluation.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    words = (wording.number, wording.between, wording.change, wording.count, wording.percent, wording.capital)
    filters = (*words, judging.interval, judging.shortage, readable_bytes, names.shown, math.prod)
    environment.filters.update({function.__name__: function for function in filters})
    environment.globals["ENOUGH"] = ENOUGH
    return environment
