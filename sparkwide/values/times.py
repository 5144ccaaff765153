"""Values as wall-clock times, and their parts. `encode/values.py` says the same in Spark SQL."""

import re
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.config import Feature
from sparkwide.config.features import TimePart
from sparkwide.errors import DataError, JobError
from sparkwide.values.numbers import numbers, without_missing_marks
from sparkwide.values.text import map_distinct, text

# Each part is its own id, so those that count from 1 leave id 0 unused. Monday is 0; weeks are ISO weeks.
PART_SIZES: dict[TimePart, int] = {
    "minute": 60, "hour": 24, "dayofweek": 7, "day": 32, "week": 54, "month": 13, "quarter": 5, "dayofyear": 367,
}  # fmt: skip
MICROSECONDS = {"s": 1_000_000, "ms": 1_000, "us": 1}
LAST_MICROSECOND = 2.5e17  # in the year 9892

WALL_CLOCK = r"([0-9]{4})-([0-9]{1,2})-([0-9]{1,2})(?:[ T]([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})(?:\.[0-9]+)?)?)?"
OFFSET = r" ?(Z|UTC|[+-][0-9]{2}(?::?[0-9]{2})?)"
_FIELDS = {"Y": "{4}", "y": "{2}", "m": "{1,2}", "d": "{1,2}", "H": "{1,2}", "M": "{2}", "S": "{2}"}


class TextLayout(NamedTuple):
    """A regular expression for a `time_format`, and the replacement that makes its match ISO 8601."""

    pattern: str
    iso: str


@cache
def text_layout(time_format: str | None) -> TextLayout | None:
    if time_format is None:
        return None
    pieces = re.split(r"%(.)", time_format)
    fields = pieces[1::2]
    if not set(fields) <= set(_FIELDS) or not ({"m", "d"} <= set(fields) and {"Y", "y"} & set(fields)):
        raise JobError(f"time_format {time_format!r} needs a year, %m and %d, and knows %Y %y %m %d %H %M %S.")
    pattern = "".join(f"([0-9]{_FIELDS[piece]})" if i % 2 else re.escape(piece) for i, piece in enumerate(pieces))
    group = dict.fromkeys("HMS", "00") | {field: f"${index}" for index, field in enumerate(fields, start=1)}
    year = group.get("Y") or "20" + group["y"]
    return TextLayout(f"^{pattern}$", f"{year}-{group['m']}-{group['d']} {group['H']}:{group['M']}:{group['S']}")


def parse_time(value: str, time_format: str | None = None) -> datetime | None:
    """None where the text is no time."""
    if layout := text_layout(time_format):
        if not (laid_out := re.fullmatch(layout.pattern, value)):
            return None
        value = laid_out.expand(re.sub(r"\$(\d)", r"\\g<\1>", layout.iso))
    if not (match := re.fullmatch(f"{WALL_CLOCK}(?:{OFFSET})?", value)) or (match[7] and not match[4]):
        return None
    year, month, day, hour, minute, second = (int(field or 0) for field in match.groups()[:6])
    try:
        zone = match[7] and datetime.fromisoformat(f"2000-01-01T00:00{match[7].replace('UTC', 'Z')}").tzinfo
        return datetime(year, month, day, hour, minute, second, tzinfo=zone or None)
    except ValueError:
        return None


def time_parts(values: pa.Array, column: str, settings: Feature, part: TimePart) -> pa.Array:
    function = {"dayofweek": "day_of_week", "week": "iso_week", "dayofyear": "day_of_year"}.get(part, part)
    return pc.call_function(function, [_wall_clock(values, column, settings)])


def _wall_clock(values: pa.Array, column: str, settings: Feature) -> pa.Array:
    zone = ZoneInfo(settings.timezone)

    def local(time: datetime) -> datetime:
        return time.astimezone(zone).replace(tzinfo=None) if time.tzinfo else time

    def from_text(value: str) -> datetime:
        if (time := parse_time(value, settings.time_format)) is None:
            raise DataError(f"Column {column!r} must hold times, but has {value!r:.80}.")
        return local(time)

    def from_count(count: float) -> datetime:
        if not 0 <= (micros := count * MICROSECONDS[settings.unit or "s"]) < LAST_MICROSECOND:
            raise DataError(f"Column {column!r} must hold times since 1970, but has {count!r}.")
        return local(datetime.fromtimestamp(int(micros) // 1_000_000, UTC))

    # Python's zone database serves every case, since Arrow's knows no daylight saving after 2037.
    if pa.types.is_timestamp(values.type):
        seconds = pc.floor_temporal(values.cast(pa.timestamp(values.type.unit, values.type.tz and "UTC")), 1, "second")
        return map_distinct(seconds, local, pa.timestamp("us")) if values.type.tz else seconds
    if pa.types.is_date(values.type):
        return values.cast(pa.timestamp("us"))
    if settings.unit:
        return map_distinct(numbers(values, column), from_count, pa.timestamp("us"))
    return map_distinct(without_missing_marks(text(values)), from_text, pa.timestamp("us"))
