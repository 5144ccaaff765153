"""Tells a bad day from a changed world: after a bad day, the figures return to what they were."""

from collections.abc import Sequence

from sparkwide.config import Promote
from sparkwide.dataset.curriculum.entries import Entry
from sparkwide.dataset.curriculum.shelf import Shelf
from sparkwide.dataset.days.record import Day
from sparkwide.dataset.days.vitals import Vitals, compare, is_shared_by
from sparkwide.progress import log


def set_bad_days_aside(settings: Promote, entries: Sequence[Entry], shelf: Shelf) -> None:
    """Takes the new rows out of each entry that is a bad day. The last entry is today, which only the gate judges."""
    reasons = _reasons(settings, entries)
    for entry in entries:
        if not (entry.new and (reason := reasons.get(date := entry.day.date))):
            continue
        if entry.day.state != "set aside":
            what = "The changes" if entry.learned else "The rows"
            log.warning("%s of %s are set aside, since %s, unlike on the days around it.", what, date, reason)
        if not entry.learned:
            rows, stored = entry.new.manifest.rows.read, shelf.name_of(entry.new)
            entry.day = Day(date=date, state="set aside", rows=rows, reason=reason, partition=stored)
        entry.new = None


def _reasons(settings: Promote, entries: Sequence[Entry]) -> dict[str, str]:
    """Returns why each bad day is one, by date.

    A day is bad if it departs from the last good day in a way that the next day does not. A day that is only short or
    long teaches nothing wrong, so its row count is not held against it.
    """
    days = [(entry, vitals) for entry in entries if (vitals := entry.vitals) and vitals.missing_rates]
    reasons: dict[str, str] = {}
    good: Vitals | None = None
    for place, (entry, vitals) in enumerate(days):
        # The first day has none before it, so the two that follow it stand in.
        others = [*filter(None, [good]), *(later for _, later in days[place + 1 : place + 3])]
        if entry.new and entry is not entries[-1] and len(others) > 1:
            reference, witness = others[:2]
            witnessed = list(compare(settings, witness, reference))
            faults = [x for x in compare(settings, vitals, reference) if x.check != "row count"]
            if reason := next((x.detail for x in faults if not is_shared_by(x, witnessed)), None):
                reasons[entry.day.date] = reason
                continue
        good = vitals
    return reasons
