"""Computes the geometry of line charts, which `templates/parts.html` draws as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

Point = tuple[float, float]

_MOST_INTERVALS = 5


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[Point]
    style: Literal["first", "second", "reference"] = "first"
    dots: bool = False


@dataclass(frozen=True)
class Axis:
    label: str
    ticks: tuple[float, ...]

    @classmethod
    def covering(cls, label: str, values: Sequence[float], *, whole: bool = False) -> "Axis":
        """Returns an axis that covers the values and has round ends. With `whole`, no tick is a fraction."""
        low, high = min(values, default=0), max(values, default=1)
        if high - low <= 1e-6 * abs(high):
            margin = abs(high) / 10 or 1
            low, high = low - margin, high + margin
        least = max((high - low) / _MOST_INTERVALS, 1 if whole else 0)
        unit = 10.0 ** math.floor(math.log10(least))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        return cls(label, tuple(step * index for index in range(first, last + 1)))

    def share(self, value: float) -> float:
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])

    def text(self, tick: float) -> str:
        step = self.ticks[1] - self.ticks[0]
        if 0 < tick < 100 * step and step < 1e-4:
            return _short(tick)
        for size, suffix in ((1e6, "M"), (1e3, "k")):
            if step >= size and tick:
                return f"{tick / size:g}{suffix}"
        return f"{tick:.{max(0, -math.floor(math.log10(step) + 1e-6))}f}"


@dataclass(frozen=True)
class LogAxis(Axis):
    """A logarithmic axis for shares. If there are zeros, the first tick is reserved for them."""

    has_zero: bool = False

    @classmethod
    def around(cls, label: str, values: Sequence[float]) -> "LogAxis":
        """Returns an axis that covers the values and has powers of ten as its ends. Some value must be above zero."""
        powers = [math.log10(value) for value in values if value > 0]
        has_zero, last = len(powers) < len(values), math.ceil(max(powers))
        first = min(math.floor(min(powers)) - has_zero, last - 1)
        step = math.ceil((last - first) / (_MOST_INTERVALS + 1))
        return cls(label, tuple(10.0**power for power in reversed(range(last, first - step, -step))), has_zero)

    def share(self, value: float) -> float:
        return math.log(max(value / self.ticks[0], 1)) / math.log(self.ticks[-1] / self.ticks[0])

    def text(self, tick: float) -> str:
        return "0" if self.has_zero and tick == self.ticks[0] else f"{tick:g}" if tick >= 0.01 else _short(tick)


def _short(tick: float) -> str:
    digits, power = f"{tick:.2e}".split("e")
    return f"{float(digits):g}e{int(power)}"


@dataclass(frozen=True)
class Chart:
    WIDTH: ClassVar[int] = 360
    HEIGHT: ClassVar[int] = 220
    LEFT: ClassVar[int] = 62
    RIGHT: ClassVar[int] = 340
    TOP: ClassVar[int] = 8
    BOTTOM: ClassVar[int] = 182

    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]

    def left(self, x: float) -> float:
        return round(self.LEFT + self.x.share(x) * (self.RIGHT - self.LEFT), 1)

    def top(self, y: float) -> float:
        return round(self.BOTTOM - self.y.share(y) * (self.BOTTOM - self.TOP), 1)

    def line(self, series: Series) -> str:
        return " ".join(f"{self.left(x)},{self.top(y)}" for x, y in series.points)
