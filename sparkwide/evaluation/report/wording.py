"""Formats numbers for the page. A number that is not defined becomes a dash."""

import math
from collections.abc import Sequence

NOTHING = "–"


def number(value: float | None) -> str:
    """Formats a number with four decimal places, or fewer as it grows. One below 0.01 gets three significant digits."""
    if value is None:
        return NOTHING
    return (f"{value:#.3g}" if 0 < abs(value) < 0.01 else f"{value:,.{_places(value)}f}").replace("-", "−")


def between(ends: Sequence[float] | None) -> str:
    """Formats an interval. A missing one gives an empty text, since the page says why it is missing."""
    return " to ".join(map(number, ends or ()))


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def change(value: float | None, of: float | None = None) -> str:
    """Formats a change with its sign, and with more decimal places if `of`, the figure that changed, is small.

    A change that is too small to show is written as zero.
    """
    if value is None:
        return NOTHING
    places = _places(value) + (max(0, -1 - math.floor(math.log10(of))) if of else 0)
    return f"{value:+,.{places}f}".replace("-", "−") if round(value, places) else f"{0:.{places}f}"


def count(value: float | None) -> str:
    """Formats a count, which need not be a whole number because it may be a sum of weights."""
    if value is None:
        return NOTHING
    return f"{value:,.0f}" if value >= 100 or value == round(value) else f"{value:.3g}"


def percent(share: float | None) -> str:
    if share is None:
        return NOTHING
    return "0%" if share == 0 else "<0.1%" if share < 0.001 else f"{share:.1%}"


def _places(value: float) -> int:
    return max(0, 4 - int(math.log10(max(abs(value), 1))))
