"""Reads times from text, or from counts such as seconds since 1970.

A time with a UTC offset is an instant, and is converted to a time zone. A time without one is taken as it stands.
"""

import re
from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.errors import JobError

WALL_CLOCK = pa.timestamp("us")
MICROSECONDS = {"s": 1_000_000, "ms": 1_000, "us": 1}
_SECOND, _DAY = 1_000_000, 86_400_000_000
_LAST_MICROSECOND = 2.5e17  # This falls in the year 9892.
_RECENT = (3e8, 4e9)  # These are seconds since 1970, and span the years 1979 to 2096.
_FIRST_SHORT_YEAR = 1950  # A two-digit year stands for 1950 to 2049, as in RFC 5280.
SPREADSHEET_1970 = 25_569  # Spreadsheets count days from 30 December 1899.
_ISO = (
    r"^(?P<Y>[0-9]{4})-(?P<m>[0-9]{1,2})-(?P<d>[0-9]{1,2})"
    r"(?:[ T](?P<H>[0-9]{1,2}):(?P<M>[0-9]{2})(?::(?P<S>[0-9]{2})(?:\.(?P<f>[0-9]{1,6})[0-9]*)?)?"
    r"(?: ?(?P<zone>Z|UTC|(?P<sign>[+-])(?P<hours>[01][0-9])(?::?(?P<minutes>[0-5][0-9]))?))?)?$"
)
_MONTHS = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip
_FIELDS = dict.fromkeys("mdHI", "[0-9]{1,2}") | dict.fromkeys("yMS", "[0-9]{2}")
_FIELDS |= {"Y": "[0-9]{4}", "p": "am|pm", "b": "|".join([*_MONTHS, "sept", *(month[:3] for month in _MONTHS)])}


@cache
def layout_pattern(time_format: str) -> str:
    """Returns a regular expression for a `time_format`, with a named group for each field."""
    pieces = re.split(r"%(.)", time_format.replace("%B", "%b"))
    fields = set(pieces[1::2])
    is_whole = "d" in fields and fields & {"m", "b"} and fields & {"Y", "y"} and ("I" in fields) == ("p" in fields)
    if not (is_whole and fields <= set(_FIELDS) and len(fields) == len(pieces) // 2):
        raise JobError(
            f"time_format {time_format!r} needs a year, a month and %d, and knows %Y %y %m %b %d %H %I %p %M %S."
        )
    return f"(?i)^{''.join(f'(?P<{x}>{_FIELDS[x]})' if i % 2 else re.escape(x) for i, x in enumerate(pieces))}$"


def parse_times(texts: pa.Array, time_format: str | None = None, zone: str = "UTC") -> pa.Array:
    """Returns wall-clock times, with null for a text that is in neither `time_format` nor ISO 8601."""
    iso = _parsed(texts, _ISO, zone)
    if time_format is None:
        return iso
    pattern = layout_pattern(time_format)
    return pc.if_else(pc.match_substring_regex(texts, pattern), _parsed(texts, pattern, zone), iso)


def counted_times(counts: pa.Array, unit: str, zone: str) -> pa.Array:
    """Converts counts of `unit` to wall-clock times, with null for a count that is missing, negative or too large."""
    numbers = counts.to_numpy(zero_copy_only=False)
    is_instant = unit in MICROSECONDS
    # A fraction of a day is rarely exact, and 7:00 must not become 6:59.
    micros = numbers * MICROSECONDS[unit] if is_instant else np.round((numbers - SPREADSHEET_1970) * 86_400) * _SECOND
    is_valid = (numbers >= 0) & (micros < _LAST_MICROSECOND)
    times = pa.array(np.where(is_valid, micros, 0).astype(np.int64), mask=~is_valid).cast(WALL_CLOCK)
    return in_zone(times, zone) if is_instant else times


def in_zone(instants: pa.Array, zone: str) -> pa.Array:
    """Returns what clocks in `zone` show at these instants.

    This uses Python's time zone database, since Arrow's knows no daylight saving after 2037.
    """
    micros = instants.cast(pa.int64())
    if zone == "UTC":
        return micros.cast(WALL_CLOCK)
    clock, start = ZoneInfo(zone), datetime(1970, 1, 1, tzinfo=UTC)

    def offsets(moments: np.ndarray) -> np.ndarray:
        distinct, index = np.unique(moments.clip(-6e16, _LAST_MICROSECOND), return_inverse=True)
        found = [(start + timedelta(microseconds=x)).astimezone(clock).utcoffset() for x in distinct.tolist()]
        return np.array(found, "timedelta64[us]").astype(np.int64)[index]

    moments = micros.fill_null(0).to_numpy()
    shifts = offsets(midnights := moments // _DAY * _DAY)
    changing = shifts != offsets(midnights + _DAY)
    shifts[changing] = offsets(moments[changing] // _SECOND * _SECOND)
    return pc.add(micros, shifts).cast(WALL_CLOCK)


def length_of_a_second(count: float) -> float | None:
    """Returns how many of a number's units make a second, if it can be a recent time counted from 1970."""
    return next((unit for unit in (1, 1e3, 1e6, 1e9) if _RECENT[0] <= count / unit < _RECENT[1]), None)


def seconds_since_1970(times: pa.Array) -> pa.Array:
    minutes, rest = np.divmod(times.cast(pa.int64()).fill_null(0).to_numpy(), 60 * _SECOND)
    return pc.if_else(times.is_valid(), minutes * 60.0 + rest / _SECOND, None)


def _parsed(texts: pa.Array, pattern: str, zone: str) -> pa.Array:
    matches = pc.extract_regex(texts, pattern)
    if matches.null_count == len(texts):
        return pa.nulls(len(texts), WALL_CLOCK)
    fields = {
        name: pc.utf8_lower(x.fill_null("")) for name, x in zip(matches.type.names, matches.flatten(), strict=True)
    }

    def number(name: str) -> np.ndarray:
        digits = fields.get(name, pa.repeat("", len(texts)))
        return (pc.utf8_rpad(digits, 6, "0") if name == "f" else pc.utf8_lpad(digits, 1, "0")).cast("int64").to_numpy()

    def among(name: str, *words: str) -> np.ndarray:
        """Returns the position of each value of a field among `words`, from 1, or 0 if it is not among them."""
        starts = pc.utf8_slice_codeunits(fields.get(name, pa.repeat("", len(texts))), 0, 3)
        return pc.index_in(starts, pa.array([word[:3] for word in words])).fill_null(-1).to_numpy() + 1

    year = number("Y") if "Y" in fields else _FIRST_SHORT_YEAR + (number("y") - _FIRST_SHORT_YEAR) % 100
    month, day, minute, second = number("m") + among("b", *_MONTHS), number("d"), number("M"), number("S")
    hour = number("H") + number("I") % 12 + 12 * among("p", "pm")
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    is_valid = (year > 0) & (month >= 1) & (month <= 12) & (days.astype(months.dtype) == months) & (number("I") <= 12)
    is_valid &= matches.is_valid().to_numpy(zero_copy_only=False) & (hour < 24) & (minute < 60) & (second < 60)
    offset = (number("hours") * 60 + number("minutes")) * (1 - 2 * among("sign", "-"))
    micros = days.astype(np.int64) * _DAY + ((hour * 60 + minute - offset) * 60 + second) * _SECOND + number("f")
    times = pa.array(micros, mask=~is_valid).cast(WALL_CLOCK)
    return pc.if_else(pc.equal(fields["zone"], ""), times, in_zone(times, zone)) if "zone" in fields else times
