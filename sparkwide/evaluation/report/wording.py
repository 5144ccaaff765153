"""Numbers as the page writes them. Whatever is not defined becomes a dash."""

import math
from collections.abc import Sequence

NOTHING = "–"


def number(value: float | None) -> str:
    """Four decimal places, fewer as the whole part grows, and three digits where they would show too little."""
    if value is None:
        return NOTHING
    return (f"{value:#.3g}" if 0 < abs(value) < 0.01 else f"{value:,.{_places(value)}f}").replace("-", "−")


def between(ends: Sequence[float] | None) -> str:
    """An interval. Where there is none it leaves no mark, since the page says why."""
    return " to ".join(map(number, ends or ()))


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def change(value: float | None, of: float | None = None) -> str:
    """With its sign, and more places if it is a change `of` a small figure. One too small to show is zero."""
    if value is None:
        return NOTHING
    places = _places(value) + (max(0, -1 - math.floor(math.log10(of))) if of else 0)
    return f"{value:+,.{places}f}".replace("-", "−") if round(value, places) else f"{0:.{places}f}"


def count(value: float | None) -> str:
    """A sum of weights need not be whole."""
    if value is None:
        return NOTHING
    return f"{value:,.0f}" if value >= 100 or value == round(value) else f"{value:.3g}"


def percent(share: float | None) -> str:
    if share is None:
        return NOTHING
    return "0%" if share == 0 else "<0.1%" if share < 0.001 else f"{share:.1%}"


def _places(value: float) -> int:
    return max(0, 4 - int(math.log10(max(abs(value), 1))))
