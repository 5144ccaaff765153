"""Compares the logical dates (`as_of`) of runs."""

import re
from datetime import UTC, datetime

_DATE = re.compile(r"(\d{4})[-/.](\d\d?)(?:[-/.](\d\d?))?(?!\d)(.*)", re.DOTALL)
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
