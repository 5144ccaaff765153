"""Records what a model and its ancestors did with each day, so that no day is lost and none is learned twice."""

from typing import Literal

from sparkwide.storage.manifests import Record


class Day(Record):
    """One day of a model's input."""

    date: str
    state: Literal["learned", "set aside", "missing", "empty"]
    rows: int = 0
    """The number of rows that the day's input held."""
    reason: str = ""
    """Why the day is set aside or missing, as a phrase."""
