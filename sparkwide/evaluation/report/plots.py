"""Builds the report's charts, which show how training went and how well a binary model ranks and is calibrated."""

from collections.abc import Iterator
from dataclasses import replace

from sparkwide.evaluation.curves import Curves
from sparkwide.evaluation.report.charts import Axis, Chart, LogAxis, Point, Series
from sparkwide.evaluation.report.run import Run
from sparkwide.training.plan import TrainingReport

_MOST_DOTS = 30
_RARE = 0.01  # Below this label rate, shares are drawn on a logarithmic axis.


def charts_of(run: Run) -> list[Chart]:
    charts: list[Chart] = []
    if run.training and not run.place:
        sampled = run.encoded.manifest.negatives_kept < 1
        loss = "the labels’ weighted losses" if run.later_labels else run.target.LEARNING_CURVE
        charts += _learning(run.training, loss, sampled=sampled)
    if curves := run.evaluation.curves.get(run.split + run.target.suffix):
        charts += _quality(curves, run.split, run.metrics["mean_label"])
    return charts


def _learning(training: TrainingReport, loss: str, *, sampled: bool) -> Iterator[Chart]:
    losses = [
        Series("train", training.losses, "second"),
        Series("valid", [(v.step, v.loss) for v in training.validations]),
    ]
    aucs = [Series("valid", [(v.step, v.auc) for v in training.validations if v.auc is not None])]
    plots = [("Learning curve", loss, losses)]
    if sampled:  # Sampling negatives changes the label rate, so the two losses cannot be compared.
        plots = [("Learning curve, on sampled rows", loss, losses[:1]), ("Learning curve", loss, losses[1:])]
    for title, label, candidates in (*plots, ("AUC while learning", "AUC", aucs)):
        if series := [replace(s, dots=len(s.points) <= _MOST_DOTS) for s in candidates if s.points]:
            y = Axis.covering(label, [value for line in series for _, value in line.points])
            kept = Series("kept", [(training.kept_step, y.ticks[0]), (training.kept_step, y.ticks[-1])], "reference")
            yield Chart(title, Axis.covering("step", [0, training.steps], whole=True), y, [*series, kept])


def _quality(curves: Curves, split: str, rate: float | None) -> Iterator[Chart]:
    """Yields the ROC, precision-recall and calibration charts. A curve may be empty if all rows are of one class."""

    def unit(label: str) -> Axis:
        return Axis.covering(label, [0, 1])

    def shares(label: str, values: list[float]) -> Axis:
        return LogAxis.around(label, values) if rate and rate < _RARE else Axis.covering(label, [0, *values])

    def against(points: list[Point], name: str, start: Point, end: Point, dots: bool = False) -> list[Series]:
        return [Series(split, points, dots=dots), Series(name, [start, end], "reference")]

    if curves.roc:
        series = against(curves.roc, "chance", (0, 0), (1, 1))
        yield Chart("ROC", unit("false positive rate"), unit("true positive rate"), series)
    if curves.precision_recall and rate:
        precision = shares("precision", [rate, *(value for _, value in curves.precision_recall)])
        series = against(curves.precision_recall, "chance", (0, rate), (1, rate))
        yield Chart("Precision and recall", unit("recall"), precision, series)
    if curves.calibration and rate:
        x = shares("mean prediction", [value for point in curves.calibration for value in point])
        low, high = x.ticks[0], x.ticks[-1]
        series = against(curves.calibration, "ideal", (low, low), (high, high), dots=True)
        yield Chart("Calibration", x, replace(x, label="share of positives"), series)
