"""Gathers what happened on each day of a live pointer. It reads only small files, and starts no Spark session."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from sparkwide.dataset.days.record import Day
from sparkwide.errors import JobError
from sparkwide.evaluation.verdict import Verdict
from sparkwide.models.bundle import Bundle
from sparkwide.registry.journal import DayRecord, Journal, Judgement
from sparkwide.storage import dates
from sparkwide.storage.location import Location
from sparkwide.storage.pointer import Pointer, Promotion
from sparkwide.storage.staleness import STALE_AFTER, calendar_day, staleness


@dataclass(frozen=True)
class DayStatus:
    date: str
    verdict: str
    """What became of the day's model: promoted, refused, rolled back or not judged. It is empty if there was none."""
    state: str
    """What became of the day's rows: learned, set aside, missing or empty. It is empty if that is not known."""
    model_id: str
    rows: int | None
    loss_name: str
    loss: float | None
    live_loss: float | None
    calibration: float | None
    drift: float | None
    drifted_feature: str
    notes: tuple[str, ...]

    @classmethod
    def of(cls, date: str, record: DayRecord | None, day: Day | None, pointer: Pointer | None) -> "DayStatus":
        judged = record.judgement if record else None
        figures = judged or Judgement(outcome="empty")
        if judged is None:
            verdict = "not judged" if record and record.workdir else ""
        elif pointer and pointer.was_rolled_back(judged.model_id):
            verdict = "rolled back"
        else:
            verdict = "" if judged.outcome == "empty" else judged.outcome
        state = day.state if day else "missing" if record is None else "empty" if judged and not verdict else ""
        drift = record.written[-1].drift if record and record.written else {}
        return cls(
            date=date,
            verdict=verdict,
            state=state,
            rows=day.rows if day and state != "missing" else figures.rows,
            drift=next(iter(drift.values()), None),
            drifted_feature=next(iter(drift), ""),
            notes=(*([day.reason] if day and day.reason else []), *figures.reasons),
            **figures.model_dump(include={"model_id", "loss_name", "loss", "live_loss", "calibration"}),
        )


@dataclass(frozen=True)
class Status:
    root: Location
    live: Promotion | None
    still_for: timedelta
    """The time since the pointer last moved."""
    days: list[DayStatus]

    @classmethod
    def of(cls, root: Location) -> "Status":
        journal, pointer = Journal(root), Pointer.find(root)
        records = {record.date: record for record in journal.records() if record.date}
        if not (pointer or records):
            raise JobError(f"{root} is no live pointer. Give the folder that the job has in promote.to.")
        if pointer:
            records |= _from_pointer(root, pointer, records)
        calendar = journal.calendar()
        known = {day.date: day for day in calendar.days if day.date} if calendar else {}
        every = dates.in_order({*records, *known, *_skipped([*records, *known])})
        days = [DayStatus.of(date, records.get(date), known.get(date), pointer) for date in every]
        if pointer is None:
            return cls(root, None, timedelta(0), days)
        moved_at = pointer.moved_at or datetime.fromtimestamp((root / Pointer.FILE).files()[0].modified_ns / 1e9, UTC)
        return cls(root, pointer.live, datetime.now(UTC) - moved_at, days)

    @property
    def headline(self) -> str:
        if self.live is None:
            return "No model is live."
        dated = f", as of {self.live.as_of}," if self.live.as_of else ""
        return f"Model {self.live.model_id}{dated} is live. The pointer last moved {_spoken(self.still_for)} ago."

    @property
    def alarm(self) -> str | None:
        """A sentence that says why the pointer needs attention, or None if it needs none."""
        if self.live is None:
            return "No model has passed the gate yet."
        if self.days and (behind := staleness(self.live.as_of, calendar_day(self.days[-1].date))):
            return behind
        if self.still_for >= STALE_AFTER:
            return f"The live model is stale: the pointer has not moved for {_spoken(self.still_for)}."
        return None

    @property
    def loss_name(self) -> str:
        return next((day.loss_name for day in reversed(self.days) if day.loss_name), "loss")

    @property
    def gaps(self) -> dict[str, list[str]]:
        """The dates whose rows are not learned, by the state that says why."""
        found = {
            state: [day.date for day in self.days if day.state == state] for state in ("missing", "empty", "set aside")
        }
        return {state: found[state] for state in found if found[state]}


def _from_pointer(root: Location, pointer: Pointer, records: Mapping[str, DayRecord]) -> dict[str, DayRecord]:
    """Returns records for the days on which the journal does not know the model that stands.

    An earlier release may have promoted it, or a rollback may have undone the rerun that replaced it.
    """
    found = {}
    for date, entry in {x.as_of: x for x in (*pointer.rolled_back, *pointer.promotions) if x.as_of}.items():
        record = records.get(date) or DayRecord(date=date)
        if record.judgement and (record.judgement.model_id == entry.model_id or entry in pointer.rolled_back):
            continue
        verdict = Verdict.find(Location.of(entry.workdir))
        metrics = verdict.metrics if verdict and verdict.candidate == entry.model_id else {}
        accepted = Verdict(
            promoted=True, candidate=entry.model_id, live=None, as_of=date, reasons=[], findings=[], metrics=metrics
        )
        bundle = Bundle.find(Pointer.bundle_folder(root, entry.model_id))
        found[date] = record.changed(judgement=Judgement.of(accepted, bundle))
    return found


def _skipped(known: Iterable[str]) -> Iterator[str]:
    """Yields the days between the first and the last of the known dates on which none of them falls."""
    if days := set(filter(None, map(calendar_day, known))):
        first = min(days)
        between = (first + timedelta(days=count) for count in range((max(days) - first).days))
        yield from (str(day) for day in between if day not in days)


def _spoken(span: timedelta) -> str:
    minutes = max(int(span.total_seconds()), 0) // 60
    count, unit = (
        (span.days, "day") if span.days > 1 else (minutes // 60, "hour") if minutes >= 60 else (minutes, "minute")
    )
    return f"{count} {unit}{'s' * (count != 1)}"
