"""Compares and counts the logical dates (`as_of`) of runs."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cmp_to_key

_DATE = re.compile(r"(\d{4})[-/.](\d\d?)(?:[-/.](\d\d?))?(?!\d)(.*)", re.DOTALL)
_DAY_LAYOUTS = ("%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%Y.%m.%d", "%Y-%-m-%-d", "%Y/%-m/%-d")
_SINGLE_DIGIT_OF_A_TIME = re.compile(r"(?<=[T :])\d(?!\d)")


def is_before(first: str, second: str) -> bool:
    """Returns whether `first` is earlier than `second`.

    Dates and times are compared as such, with or without leading zeros. Anything else is compared as text.
    """
    first, second = _padded(first), _padded(second)
    try:
        return _moment(first) < _moment(second)
    except ValueError:
        return first < second


def in_order(texts: Iterable[str]) -> list[str]:
    def order(first: str, second: str) -> int:
        return is_before(second, first) - is_before(first, second)

    return sorted(texts, key=cmp_to_key(order))


def days_ending(last: str, count: int) -> list[str] | None:
    """Returns the `count` days up to `last`, written as it is, or None if `last` is not a day."""
    for layout in _DAY_LAYOUTS:
        with suppress(ValueError):
            if (day := datetime.strptime(last, layout.replace("%-", "%"))).strftime(layout) == last:
                return [(day - timedelta(back)).strftime(layout) for back in reversed(range(count))]
    return None


def end_of(text: str) -> float | None:
    """Returns when the day that starts at this date or time ends, in seconds since 1970, or None if it is neither."""
    start = moment_of(text)
    return (start + timedelta(1)).timestamp() if start else None


def _padded(text: str) -> str:
    if not (match := _DATE.fullmatch(text)):
        return text
    *date, rest = match.groups()
    return "-".join(part.zfill(2) for part in date if part) + _SINGLE_DIGIT_OF_A_TIME.sub(r"0\g<0>", rest)


def _moment(text: str) -> datetime:
    """Parses an ISO date or time, which is taken to be in UTC unless it names a zone."""
    if not re.fullmatch(r"\d{4}-?\d\d-?\d\d([T ].*)?", text):  # Python would accept any character as the T.
        raise ValueError(text)
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def moment_of(text: str) -> datetime | None:
    """Returns the moment that a logical date stands for, or None if it is some other text."""
    try:
        return _moment(_padded(text))
    except ValueError:
        return None
