"""Recognises columns of times, and how they are written."""

import re
from dataclasses import dataclass
from itertools import islice, product

import numpy as np
import pyarrow as pa

from sparkwide.advice.sample import NEARLY_ALL, Column
from sparkwide.values.times import MICROSECONDS, SPREADSHEET_1970, parse_times, seconds_since_1970

_DATES = [
    *(
        mark.join(fields)
        for mark in "./-"
        for year in ("%Y", "%y")
        for fields in (("%d", "%m", year), ("%m", "%d", year))
    ),
    "%Y/%m/%d",
    "%Y.%m.%d",
    *("%d %b %Y", "%d. %b %Y", "%d %b, %Y", "%d-%b-%Y", "%d-%b-%y", "%d/%b/%Y", "%d%b%Y", "%b %d, %Y", "%b %d %Y"),
]
_LAYOUTS = list(map("".join, product(_DATES, ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"))))
_NAMED_AS_A_DATE = re.compile(r"(?i)date|datum|fecha|time|(^|[\W_])(day|dt|at|on|when|tag)$")
# These layouts are keyed by their number of digits. If two fit, the first is by far the more common.
_DIGIT_LAYOUTS = {8: ("%Y%m%d", "%y%m%d%H"), 10: ("%Y%m%d%H",), 12: ("%Y%m%d%H%M",), 14: ("%Y%m%d%H%M%S",)}
_PLAUSIBLE = np.array(["1990", "2050"], "datetime64[s]").astype(float)  # Bare digits must fall in this period.
_PROBES = 5
_DAY = 86_400
_YEAR = 365 * _DAY


@dataclass(frozen=True)
class Clock:
    """One way to read a column as times."""

    settings: dict[str, str]
    """`time_format` or `unit`, where the values need one."""
    seconds: np.ndarray
    """Each sampled row's time in seconds since 1970, with NaN where it has none."""

    @property
    def known(self) -> np.ndarray:
        return self.seconds[~np.isnan(self.seconds)]

    @property
    def period(self) -> str:
        first, last = (
            np.datetime64(int(end), "s").astype("datetime64[D]") for end in (min(self.known), max(self.known))
        )
        return f"times from {first} to {last}"

    @property
    def parts(self) -> list[str]:
        """The parts of the time that vary and recur, so that what is learned from them applies to later rows."""
        span = np.ptp(self.known)
        recurring = {
            "hour": np.ptp(self.known // 3600 % 24) > 0,
            "dayofweek": span >= 7 * _DAY and np.ptp(self.known // _DAY % 7) > 0,
            "month": span >= 1.5 * _YEAR,
        }
        return [part for part, recurs in recurring.items() if recurs]

    @property
    def can_split(self) -> bool:
        """Whether the rows can be split by these times.

        Every row needs a time, and the times must differ enough to give each split its own period. Times that span a
        generation are taken to be birth dates and not events.
        """
        if len(self.known) < len(self.seconds):
            return False
        most_at_once = np.unique(self.known, return_counts=True)[1].max()
        return bool(most_at_once <= len(self.known) / 10 and _DAY <= np.ptp(self.known) <= 30 * _YEAR)


def clocks_of(column: Column) -> list[Clock]:
    """Returns the best ways to read the column as times: none, one, or two if day and month cannot be told apart."""
    if column.numbers is not None:
        return list(islice(filter(_is_plausible, _of_digits(column, column.numbers)), 1))
    if not any(re.search("[0-9]{2}", value) for value in islice(column.counts, _PROBES)):
        return []
    iso = _read(column, None)
    clocks = [iso] if iso else [clock for layout in _LAYOUTS if (clock := _read(column, layout))]
    return [clock for clock in clocks if len(clock.known) == max(len(other.known) for other in clocks)]


def _of_digits(column: Column, numbers: np.ndarray) -> list[Clock]:
    widths = {len(value) for value in column.counts if value not in column.strays}
    layouts = _DIGIT_LAYOUTS.get(widths.pop(), ()) if len(widths) == 1 and column.is_whole else ()
    laid_out = [clock for layout in layouts if (clock := _read(column, layout))]
    counted = [Clock({"unit": unit}, numbers * (micros / 1e6)) for unit, micros in MICROSECONDS.items()]
    if _NAMED_AS_A_DATE.search(column.name):  # The name must decide, as any amount could be a spreadsheet's day number.
        counted.append(Clock({"unit": "spreadsheet"}, np.round((numbers - SPREADSHEET_1970) * _DAY)))
    return laid_out + counted


def _is_plausible(clock: Clock) -> bool:
    return bool(_PLAUSIBLE[0] <= clock.known.min() and clock.known.max() < _PLAUSIBLE[1])


def _read(column: Column, layout: str | None) -> Clock | None:
    if parse_times(pa.array(islice(column.counts, _PROBES), pa.string()), layout).drop_null().to_pylist() == []:
        return None
    times = parse_times(column.texts, layout)
    seconds = seconds_since_1970(times).to_numpy(zero_copy_only=False)
    clock = Clock({"time_format": layout} if layout else {}, seconds)
    return clock if len(clock.known) >= NEARLY_ALL * column.present else None
