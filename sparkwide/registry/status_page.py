"""Writes a live pointer's status as one page with plots, in the style of a run's report."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

from sparkwide._version import __version__
from sparkwide.errors import JobError
from sparkwide.evaluation.report.charts import Axis, Chart, Point, Series
from sparkwide.evaluation.report.page import templates
from sparkwide.registry.status import Status
from sparkwide.storage.location import Location
from sparkwide.storage.staleness import calendar_day

_MOST_DOTS = 90
_END_OF_TITLE = "· sparkwide status</title>"


@dataclass(frozen=True)
class _DateAxis(Axis):
    """An axis of days, which are counted from the ordinal `origin`."""

    origin: int = 0

    def text(self, tick: float) -> str:
        return f"{date.fromordinal(self.origin + round(tick)):%b %d}"


def write_page(status: Status, file: Location) -> None:
    if file.exists() and (file.is_folder() or _END_OF_TITLE.encode() not in file.read_bytes()):
        raise JobError(f"{file} is not a status page, and sparkwide replaces only what it wrote. Name another file.")
    page = (
        templates().get_template("status.html").render(status=status, charts=list(_charts(status)), version=__version__)
    )
    file.write_bytes(page.encode())


def _charts(status: Status) -> Iterator[Chart]:
    if not status.days:
        return
    x, places = _time_axis([day.date for day in status.days])

    def points(figure: str) -> list[Point]:
        values = (getattr(day, figure) for day in status.days)
        return [(place, value) for place, value in zip(places, values, strict=True) if value is not None]

    def line(name: str, figure: str) -> Series:
        return Series(name, points(figure), dots=len(places) <= _MOST_DOTS)

    ideal = Series("ideal", [(x.ticks[0], 1), (x.ticks[-1], 1)], "reference")
    before = Series("the live model before it", points("live_loss"), "second")
    plots: list[tuple[str, str, list[Series], list[float]]] = [
        ("Rows", "rows", [line("the day's input", "rows")], [0]),
        ("Loss", status.loss_name, [line("the day's model", "loss"), before], []),
        ("Calibration", "mean prediction ÷ mean label", [line("the day's model", "calibration"), ideal], []),
        ("Drift", "population stability index", [line("the feature that drifted most", "drift")], [0]),
    ]
    for title, label, series, floor in plots:
        if series[0].points:
            y = Axis.covering(label, [*floor, *(value for own in series for _, value in own.points)])
            yield Chart(title, x, y, [own for own in series if own.points])


def _time_axis(texts: list[str]) -> tuple[Axis, list[int]]:
    """Returns the axis and each day's place on it. Logical dates that are not calendar dates are numbered."""
    days = [day.toordinal() for day in map(calendar_day, texts) if day]
    if len(days) < len(texts):
        return Axis.covering("run", [1, len(texts)], whole=True), list(range(1, len(texts) + 1))
    places = [day - days[0] for day in days]
    return _DateAxis("date", Axis.covering("", places, whole=True).ticks, days[0]), places
