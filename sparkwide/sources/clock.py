"""Reads when each row happened and when its label came, and tells plausible times from absurd ones."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from sparkwide.config import Job
from sparkwide.sources.rows import Rows
from sparkwide.sources.source import OpenSource
from sparkwide.storage import dates
from sparkwide.values import times
from sparkwide.values.column import Columns

_DAY, _YEAR = 86_400, 365 * 86_400
_SPANS = 10  # A time is absurd if it lies this many times as far from the other rows as those lie apart.


@dataclass(frozen=True)
class Clock:
    column: str
    is_numeric: bool
    time_format: str | None
    plausible: tuple[float, float] | None = None
    """The earliest and the latest time that a row may have."""

    @classmethod
    def of(cls, job: Job, source: OpenSource, rows: Rows, column: str) -> Self:
        time_format = job.split.time_format if column == job.split.column else None
        return cls(column, source.is_numeric(rows, column) and not time_format, time_format)

    def moments(self, columns: Columns) -> np.ndarray:
        """Returns the rows' times, as the column's numbers or as seconds since 1970. A row without one is flagged."""
        found = columns[self.column].moments(numeric=self.is_numeric, time_format=self.time_format)
        return found.to_numpy(zero_copy_only=False)

    def arrivals(self, columns: Columns, column: str, is_positive: np.ndarray) -> np.ndarray:
        """Returns when each positive label became known, from `column`, and NaN for the other rows."""
        own = columns[column].only(np.flatnonzero(is_positive))
        found = own.numbers() if self.is_numeric else times.seconds_since_1970(own.times(self.time_format))
        own.flag(found.is_null(), "which must say when a positive label became known")
        arrivals = np.full(len(columns), np.nan)
        arrivals[is_positive] = found.cast(pa.float64()).to_numpy(zero_copy_only=False)
        return arrivals

    def is_absurd(self, moments: np.ndarray, arrivals: np.ndarray | float = np.nan) -> np.ndarray:
        earliest, latest = self.plausible or (-np.inf, np.inf)
        return (moments < earliest) | (moments > latest) | (arrivals > latest + (latest - earliest))

    def fitted(self, sample: np.ndarray, as_of: str | None) -> Self:
        """Returns the clock with the range of times that suits a sample of the rows' times.

        The range reaches a year or more beyond nearly all rows. A daily run's rows cannot lie long after its date.
        """
        if not len(sample):
            return self
        first, last = np.quantile(sample, [0.05, 0.95], method="nearest")
        second = self.second(last)
        if not second and first == last:
            return self
        # Numbers of an unknown unit may be dates such as 20261231, which leap at the end of a year.
        margin = max(_SPANS * (last - first), _YEAR * second if second else abs(last) / 10)
        latest = last + margin
        if second and (end := dates.end_of(as_of or "")) and abs(end - last / second) < _YEAR:
            latest = max(end * second, last + (last - first)) + _DAY * second
        return replace(self, plausible=(float(first - margin), float(latest)))

    def second(self, moment: float) -> float | None:
        """Returns the length of a second in the unit of `moment`, or None if that is a number of an unknown unit."""
        return times.length_of_a_second(moment) if self.is_numeric else 1.0
