"""Tells a bad day from a changed world: after a bad day, the figures return to what they were."""

from collections.abc import Sequence

from sparkwide.config import Promote
from sparkwide.dataset.curriculum.entries import Entry
from sparkwide.dataset.days.vitals import Vitals, compare, is_shared_by


def bad_days(settings: Promote, entries: Sequence[Entry]) -> dict[str, str]:
    """Returns, by date, why each new day is to be set aside. The last entry is today, which only the gate can judge.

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
