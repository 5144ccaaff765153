"""The errors that sparkwide raises on purpose. Each carries the exit status of the command line."""

from collections.abc import Iterable
from difflib import get_close_matches


class SparkwideError(Exception):
    """A failure whose message says all that the user needs."""

    exit_status = 1


class JobError(SparkwideError, ValueError):
    """A mistake in the job file, or a setting that cannot work here."""

    exit_status = 2


class DataError(SparkwideError, ValueError):
    """A mistake in the data, or stored output that is damaged."""

    exit_status = 2


class TrainingError(SparkwideError):
    """Training ended without a model."""


class Interrupted(TrainingError):
    """Training was asked to stop, and saved first."""


class PromotionRefused(SparkwideError):
    """The gate kept the live model."""

    exit_status = 3


def suggestion(wanted: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists a few."""
    by_lower = {name.lower(): name for name in known}
    if nearest := get_close_matches(wanted.lower(), by_lower, n=1):
        return f"Did you mean {by_lower[nearest[0]]!r}?"
    names = [repr(name) for name in by_lower.values()]
    return f"Known: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."
