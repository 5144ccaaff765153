"""The order of runs' logical dates."""

import re
from datetime import UTC, datetime

_DATE = re.compile(r"(\d{4})[-/.](\d\d?)(?:[-/.](\d\d?))?(?!\d)(.*)", re.DOTALL)
_SINGLE_DIGIT_OF_A_TIME = re.compile(r"(?<=[T :])\d(?!\d)")


def is_before(first: str, second: str) -> bool:
    """Dates and times are ordered as such, with or without leading zeros. Anything else is ordered as text."""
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
    """In UTC, unless it names a zone."""
    if not re.fullmatch(r"\d{4}-?\d\d-?\d\d([T ].*)?", text):  # Python would take any character for the T
        raise ValueError(text)
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC)
