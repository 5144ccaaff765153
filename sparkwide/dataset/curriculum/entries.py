"""Lists the days that a run looks at, each with what the parent has learned of it and what is new."""

from collections.abc import Mapping
from dataclasses import dataclass

from sparkwide.config import Job
from sparkwide.dataset.curriculum.reading import DayReader
from sparkwide.dataset.days.record import Day
from sparkwide.dataset.days.vitals import Vitals
from sparkwide.dataset.parent import Parent
from sparkwide.dataset.partition import Partition
from sparkwide.errors import DataError, JobError, NoFiles, NoRows
from sparkwide.progress import log
from sparkwide.storage import dates
from sparkwide.storage.fingerprints import fingerprint

_LONGEST_PAUSE = 366


@dataclass
class Entry:
    day: Day
    """The day as the parent's record has it, or as this run has found it."""
    learned: Partition | None = None
    """All of the day's rows as they were when an ancestor learned them."""
    pending: Partition | None = None
    """The partition whose deferred rows were held out then, and are still to be learned."""
    new: Partition | None = None
    """All of the day's rows as they are now, if this run may have something to learn from them."""
    labels_until: float | None = None
    """The time up to which this run takes the day's late labels as known."""

    @property
    def fingerprint(self) -> str:
        partitions = (self.learned, self.pending, self.new)
        return fingerprint(self.day.labels_until, [x and x.manifest.fingerprint for x in partitions])

    @property
    def vitals(self) -> Vitals | None:
        partition = self.new or self.learned
        return partition.manifest.vitals if partition else self.day.vitals


def reach_of(job: Job) -> int:
    """Returns how many days a run looks back for rows that came late or have changed."""
    return job.train.window or job.DAYS_BACK


def record_of(parent: Parent | None) -> list[Day]:
    """Returns the parent's days. For a model that kept no record, they are the dates of its live pointer."""
    if parent is None or parent.manifest.data.days:
        return list(parent.manifest.data.days) if parent else []
    data = parent.manifest.data
    days = [Day(date=date, state="learned") for date in parent.dates or [""]]
    days[0] = days[0].changed(follows_unknown=True)
    days[-1] = days[-1].changed(rows=data.rows.read - data.carried_over, holds_out=data.rows.valid + data.rows.test > 0)
    return days


def entries_up_to(reader: DayReader, parent: Parent | None, today: str, own: Partition) -> list[Entry]:
    """Returns an entry for each day, in order. The last is today, whose rows are `own`."""
    record = {day.date: day for day in record_of(parent)}
    entries = {date: Entry(day) for date, day in record.items()}
    for entry in (entry for entry in entries.values() if entry.day.state == "learned"):
        entry.learned, entry.pending = map(Partition.named_by, (entry.day.partition, entry.day.pending))
    if parent:
        _recover(reader, parent, [*entries.values()][-1])
    for date in _dates(reader, record, today) if reader.shelf.store else ():
        entries[date] = _visited(reader, entries.get(date) or Entry(Day(date=date, state="missing")))
    found = [entries[date] for date in dates.in_order(entries)]
    while found and not found[0].new and found[0].day.state in ("missing", "empty"):  # The log had not begun yet.
        del found[0]
    follows_unknown = "" in record and record[""].follows_unknown  # A day with no date leaves the record now.
    return [*found, Entry(Day(date=today, state="learned", follows_unknown=follows_unknown), new=own)]


def _dates(reader: DayReader, record: Mapping[str, Day], today: str) -> list[str]:
    """Returns the dates to look at: those of the window, or else the recent ones and all since the parent's."""
    job, known = reader.plan.job, [date for date in record if date]
    calendar = (job.on(today) and dates.days_ending(today, max(reach_of(job), _LONGEST_PAUSE))) or []
    found = [x for x in dates.in_order({*calendar, *reader.shelf.dates(), *known}) if dates.is_before(x, today)]
    recent = found[max(len(found) - reach_of(job) + 1, 0) :]
    if job.train.window and not any(day.follows_unknown for day in record.values()):
        return recent
    if not record:  # The first runs may have failed or been refused, and have then left their days in the store.
        stored = dates.in_order(reader.shelf.dates())
        return [date for date in recent if stored and not dates.is_before(date, stored[0])]
    if not known:
        return []
    since = [] if job.train.window else [date for date in found if dates.is_before(known[-1], date)]
    # Nothing is known of the days before a record's first, so a model may have learned them.
    first = next((x for x in reversed(known) if record[x].follows_unknown), known[0])
    return [date for date in dates.in_order({*recent, *since}) if not dates.is_before(date, first)]


def _visited(reader: DayReader, entry: Entry) -> Entry:
    """Reads a day that is not learned, or one whose rows have changed since."""
    date, is_learned = entry.day.date, entry.day.state == "learned"
    try:
        if not is_learned or (entry.learned and reader.has_changed(date, entry.learned)):
            entry.new = reader.earlier(date)
    except (DataError, JobError) as error:
        state = "missing" if isinstance(error, NoFiles) else "empty" if isinstance(error, NoRows) else "set aside"
        if state == "set aside":
            log.warning("%s of %s are set aside. %s", "The changes" if is_learned else "The rows", date, error)
        if not is_learned:
            entry.day = Day(date=date, state=state, reason=str(error).rstrip(".") * (state != "empty"))
    return entry


def _recover(reader: DayReader, parent: Parent, entry: Entry) -> None:
    """Reads the parent's own input again, if this run needs those rows and they are not stored as it needs them."""
    job, data = reader.plan.job, parent.manifest.data
    wants_rows = job.learns_held_out and entry.day.holds_out
    if entry.learned and (not wants_rows or (entry.pending and reader.has_same_labels(entry.pending))):
        return
    if not (wants_rows or reader.shelf.store or reader.keys.encoder.reads_labels):
        return
    before = (data.rows.read - data.carried_over, data.rows.valid, data.rows.test)
    try:
        partition = reader.again(entry.day.date, data.recipe)
        now = partition.manifest.rows
        if (now.read, now.valid, now.test) == before:
            entry.learned, entry.pending = partition, partition if entry.day.holds_out else None
            return
        cause = f"{data.recipe.job.input.origin} has changed since."
    except (DataError, JobError) as error:
        cause = str(error)
    if wants_rows:
        raise JobError(
            f"The rows that model {parent.manifest.model_id} held out were not stored, and cannot be read again. "
            f"{cause} Restore its input, or go without them this once: --set train.learn_held_out=false"
        )
