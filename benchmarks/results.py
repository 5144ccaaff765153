"""What one run of a suite found. Ratios are only ever taken within it."""

import operator
import statistics
from typing import NamedTuple

from pydantic import BaseModel

Figures = dict[str, float | None]
_MEETS = {"≥": operator.ge, "≤": operator.le, "<": operator.lt}


class Ratio(NamedTuple):
    title: str
    value: float
    goal: str
    """Such as "≥ 2", or empty."""

    @property
    def is_missed(self) -> bool:
        sign, _, bound = self.goal.partition(" ")
        return bool(self.goal) and not _MEETS[sign](self.value, float(bound))


class Results(BaseModel):
    runs: dict[str, list[Figures]]
    """By contender, starting with ours: the figures of each round."""
    ratios: list[Ratio] = []
    chart: str | None = None
    """A heading, for results whose rows/s belong in the chart."""

    def values(self, name: str, figure: str) -> list[float]:
        return [value for run in self.runs[name] if (value := run.get(figure)) is not None]

    def median(self, name: str, figure: str = "rows_per_second") -> float:
        return statistics.median(self.values(name, figure))

    def compare(self, title: str, first: str, second: str, goal: str = "", figure: str = "rows_per_second") -> None:
        self.ratios.append(Ratio(title, self.median(first, figure) / self.median(second, figure), goal))
