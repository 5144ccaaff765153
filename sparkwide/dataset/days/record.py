"""Records what a model and its ancestors did with each day, so that no day is lost and none is learned twice."""

from collections.abc import Iterable
from typing import Literal

from sparkwide.dataset.days.vitals import Vitals
from sparkwide.storage.manifests import Record


class Stored(Record):
    """Names a partition. The fingerprint tells whether its folder has been replaced since."""

    folder: str
    fingerprint: str


class Day(Record):
    """One day of a model's input. The input of a run that has no date is a day whose `date` is empty."""

    date: str
    state: Literal["learned", "set aside", "missing", "empty"]
    rows: int = 0
    """The number of rows that the day's input held."""
    reason: str = ""
    """Why the day is set aside or missing, as a phrase."""
    partition: Stored | None = None
    """The day's encoded rows, for as long as later runs may need them."""
    holds_out: bool = False
    """Whether some of the day's rows were held out, and are still to be learned."""
    pending: Stored | None = None
    """The partition whose deferred split holds those rows, if they were stored."""
    labels_until: float | None = None
    """For late labels, the time up to which the day's labels have been learned."""
    vitals: Vitals | None = None
    """The day's figures, which only the newest days keep."""
    follows_unknown: bool = False
    """Whether the model may have learned earlier days that have no record. Those are never learned again."""


def learned_dates(days: Iterable[Day]) -> list[str]:
    return [day.date for day in days if day.date and day.state == "learned"]
