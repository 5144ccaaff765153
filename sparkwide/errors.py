"""Defines the errors that sparkwide raises on purpose. Each carries the exit status of the command line."""

from collections.abc import Iterable
from difflib import get_close_matches


class SparkwideError(Exception):
    """The base class of the errors that sparkwide raises on purpose.

    Its message tells the user what went wrong, so the command line prints it without a traceback and exits with
    `exit_status`.
    """

    exit_status = 1


class JobError(SparkwideError, ValueError):
    """Raised for a mistake in the job, or for a setting that cannot work in this environment. The exit status is 2."""

    exit_status = 2


class DataError(SparkwideError, ValueError):
    """Raised for a mistake in the data, or for stored output that is damaged. The exit status is 2."""

    exit_status = 2


class NoFiles(DataError):
    """Raised when a source's path matches nothing."""


class NoRows(DataError):
    """Raised when a source exists, but holds no rows."""


class EmptyDay(SparkwideError):
    """Raised by the stages that make a model when a daily run's day has no new rows. The exit status is 0.

    This is no failure: the live model stays, and the next run goes on from it.
    """

    exit_status = 0


class TrainingError(SparkwideError):
    """Raised when training ends without a model. The exit status is 1."""


class Interrupted(TrainingError):
    """Raised when training was asked to stop. It saved its progress first, so running it again resumes it."""


class PromotionRefused(SparkwideError):
    """Raised by the command line when the promotion gate refuses the new model. The exit status is 3."""

    exit_status = 3


def suggestion(wanted: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the known name nearest to `wanted`, or lists known names if none is near."""
    by_lower = {name.lower(): name for name in known}
    if nearest := get_close_matches(wanted.lower(), by_lower, n=1):
        return f"Did you mean {by_lower[nearest[0]]!r}?"
    names = [repr(name) for name in by_lower.values()]
    return f"Known: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."
