"""Keeps a small record of each day under the live pointer, which outlasts the day's workdir.

journal/calendar.json        the days that the newest candidate has learned, set aside or missed
journal/on-DATE/day.json     the day's verdict and figures, and the predictions that it wrote
journal/on-DATE/ID.toml      the job that wrote those predictions
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar, Literal, Self
from urllib.parse import quote

from sparkwide.dataset.days.record import Day
from sparkwide.evaluation.judging import loss_of
from sparkwide.evaluation.verdict import Verdict
from sparkwide.models.bundle import Bundle
from sparkwide.storage import dates
from sparkwide.storage.leases import locked
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Manifest, Record
from sparkwide.storage.pointer import Pointer, Promotion


class Judgement(Record):
    """What the gate made of a day. The figures are of the first label, on the rows that the gate compared."""

    outcome: Literal["promoted", "refused", "rolled back", "empty"]
    model_id: str = ""
    reasons: tuple[str, ...] = ()
    rows: int | None = None
    loss_name: str = ""
    loss: float | None = None
    live_loss: float | None = None
    """The loss of the model that was live before, on the same rows."""
    calibration: float | None = None
    """The mean prediction divided by the mean label."""

    @classmethod
    def of(cls, verdict: Verdict, candidate: Bundle | None) -> Self:
        if verdict.empty:
            return cls(outcome="empty", rows=0)
        figures, data = verdict.metrics.get("candidate", {}), candidate.manifest.data if candidate else None
        name, loss = loss_of(figures)[:2] if figures else ("", None)
        predicted, observed = figures.get("mean_prediction"), figures.get("mean_label")
        return cls(
            outcome="promoted" if verdict.promoted else "refused",
            model_id=verdict.candidate,
            reasons=tuple(verdict.reasons),
            rows=data.rows.read - data.carried_over if data else None,
            loss_name=name,
            loss=loss,
            live_loss=verdict.metrics.get("live", {}).get(name),
            calibration=predicted / observed if observed and predicted is not None else None,
        )


class Written(Record):
    """One partition, table or folder of predictions."""

    target: str
    model_id: str
    at: datetime
    drift: dict[str, float]
    """The population stability index of the feature that drifted most, by its name."""
    job_file: str | None
    """The name of the saved job, or None if the job cannot be run again because its rows came from a DataFrame."""
    directory: str
    """The working directory, from which the job's relative paths start."""
    withheld: tuple[str, ...] = ()
    """The Spark settings that the saved job lacks, because they look like secrets."""


class DayRecord(Manifest):
    FILE: ClassVar[str] = "day.json"

    date: str | None
    workdir: str | None = None
    """The workdir in which the day's model was trained."""
    judgement: Judgement | None = None
    written: tuple[Written, ...] = ()


class Calendar(Manifest):
    FILE: ClassVar[str] = "calendar.json"

    as_of: str
    days: tuple[Day, ...]


@dataclass(frozen=True)
class Journal:
    root: Location
    """The live pointer."""

    def folder_of(self, date: str | None) -> Location:
        return self._folder / ("undated" if date is None else f"on-{quote(date, safe='')}")

    def records(self) -> list[DayRecord]:
        folders = (child for child in self._folder.children() if child.name.startswith(("on-", "undated")))
        return [record for folder in folders if (record := DayRecord.find(folder))]

    def calendar(self) -> Calendar | None:
        return Calendar.find(self._folder)

    def note_start(self, date: str, workdir: str) -> None:
        """Records where a day trains, so that it can be shown and cleaned up even if it never reaches the gate."""
        with self._editing(date) as record:
            if record.workdir is None:
                record.changed(workdir=workdir).write(self.folder_of(date))

    def note_verdict(self, verdict: Verdict, candidate: Bundle | None, workdir: str) -> None:
        date = verdict.as_of
        with self._editing(date) as record:
            if verdict.promoted or not self._has_accepted_model(record):
                record.changed(workdir=workdir, judgement=Judgement.of(verdict, candidate)).write(self.folder_of(date))
            known = self.calendar()
            if date and candidate and not (known and dates.is_before(date, known.as_of)):
                Calendar(as_of=date, days=candidate.manifest.data.days).write(self._folder)

    def note_rollback(self, entry: Promotion) -> None:
        """Records a rollback, which the pointer itself forgets once the model is pruned."""
        with self._editing(entry.as_of) as record:
            if (judgement := record.judgement) and judgement.model_id == entry.model_id:
                record.changed(judgement=judgement.changed(outcome="rolled back")).write(self.folder_of(entry.as_of))

    def note_written(self, date: str | None, written: Written) -> None:
        with self._editing(date) as record:
            others = (earlier for earlier in record.written if earlier.target != written.target)
            record.changed(written=(*others, written)).write(self.folder_of(date))

    def _has_accepted_model(self, record: DayRecord) -> bool:
        """Returns whether a model of the day went live and stands, which the refusal of a rerun does not undo."""
        if (pointer := Pointer.find(self.root)) is None:
            return False
        if (judgement := record.judgement) is None:
            return any(entry.as_of == record.date for entry in pointer.promotions)
        return judgement.outcome == "promoted"

    @property
    def _folder(self) -> Location:
        return self.root / Pointer.JOURNAL

    @contextmanager
    def _editing(self, date: str | None) -> Iterator[DayRecord]:
        with locked(self.root):
            yield DayRecord.find(self.folder_of(date)) or DayRecord(date=date)
