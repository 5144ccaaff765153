"""Says when a live model is too old. Airflow imports this module, so it needs no other package."""

from datetime import date, timedelta

from sparkwide.storage.dates import moment_of

STALE_AFTER = timedelta(days=3)


def calendar_day(as_of: str | None) -> date | None:
    """Returns the day on which a logical date falls, or None if it is no date."""
    moment = moment_of(as_of or "")
    return moment.date() if moment else None


def staleness(as_of: str | None, reached: date | None) -> str | None:
    """Returns a sentence that says so if a live model of this date is stale once the runs have `reached` a day."""
    own = calendar_day(as_of)
    if not (own and reached and reached - own >= STALE_AFTER):
        return None
    return f"The live model is stale: it is as of {own}, and the runs have reached {reached}."
