"""Writes the record of days that a run's model will carry."""

from collections.abc import Collection, Sequence

from sparkwide.dataset.curriculum.entries import Entry
from sparkwide.dataset.curriculum.shelf import Shelf
from sparkwide.dataset.days.record import Day

_DAYS_WITH_VITALS = 3


def after_run(entry: Entry, shelf: Shelf, *, learns_held_out: bool) -> Day:
    """Returns a day as it will stand once the run has learned all that it takes of the day."""
    day = entry.day
    if entry.new:
        return Day(
            date=day.date,
            state="learned",
            rows=entry.new.manifest.rows.read,
            partition=shelf.name_of(entry.new),
            labels_until=entry.labels_until,
            vitals=day.vitals or entry.new.manifest.vitals,
            follows_unknown=day.follows_unknown,
        )
    if entry.learned:
        pending = shelf.name_of(entry.pending) if entry.pending else None
        day = day.changed(partition=shelf.name_of(entry.learned), pending=pending)
    return day.changed(holds_out=False, pending=None) if learns_held_out else day


def trimmed(days: Sequence[Day], reach: int, repeated: Collection[int]) -> tuple[Day, ...]:
    """Returns the days without what no later run will need, so that the record and the store stay small.

    Only the newest `reach` days keep their partitions, and not those whose rows are `repeated` in the last day.
    """
    kept = []
    for place, day in enumerate(days):
        age = len(days) - 1 - place
        if age >= reach or place in repeated:
            day = day.changed(partition=None, pending=None)
        if day.date:
            kept.append(day if age < _DAYS_WITH_VITALS else day.changed(vitals=None))
        elif not age:  # Relations to the label are compared only between dates.
            kept.append(day.changed(vitals=day.vitals and day.vitals.changed(bins={})))
    return tuple(kept)
