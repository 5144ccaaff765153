"""Puts together a run's curriculum, and the record of days that its model will carry."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sparkwide.config import Job, Promote
from sparkwide.dataset.curriculum.bad_days import bad_days
from sparkwide.dataset.curriculum.entries import Entry, earlier_entries, reach_of, record_of
from sparkwide.dataset.curriculum.overlaps import Overlaps, choose_rows, find_overlaps
from sparkwide.dataset.curriculum.reading import DayReader
from sparkwide.dataset.curriculum.rewriting import selections
from sparkwide.dataset.curriculum.shelf import Shelf
from sparkwide.dataset.days.record import Day
from sparkwide.dataset.encoded import DEFERRED, HELD_OUT, SPLITS, EncodedManifest, StoredFile
from sparkwide.dataset.key_columns import MOMENT, KeyFormat
from sparkwide.dataset.late_labels import fit_delays
from sparkwide.dataset.parent import Parent
from sparkwide.dataset.partition import FOR_TRAINING, Partition
from sparkwide.dataset.plan import Plan
from sparkwide.dataset.totals import Totals
from sparkwide.errors import EmptyDay, JobError, NoRows
from sparkwide.progress import log
from sparkwide.storage import dates
from sparkwide.storage.fingerprints import fingerprint
from sparkwide.tasks.delays import Delays

_DAYS_WITH_VITALS = 3


class Portion(NamedTuple):
    """One split of one partition, which a run takes whole."""

    partition: Partition
    split: str
    labels_until: float
    """The time up to which the run takes the rows' late labels as known."""

    @property
    def totals(self) -> Totals:
        return self.partition.totals(self.split)

    @property
    def files(self) -> list[StoredFile]:
        return self.partition.files(self.split)


@dataclass(frozen=True)
class Curriculum:
    """The rows that a run learns and those that it holds out."""

    today: Partition
    """All the rows of the run's own input."""
    portions: dict[str, list[Portion]]
    """The rows of each of the run's splits. The last portion of each is today's."""
    days: tuple[Day, ...]
    delays: Delays | None
    holds_only_new_rows: bool
    """Whether the rows that an ancestor learned have been left out."""


def plan_curriculum(plan: Plan, keys: KeyFormat, parent: Parent | None, shelf: Shelf, *, force: bool) -> Curriculum:
    """Encodes whatever the run needs and the shelf lacks, and returns the run's curriculum."""
    job, date = plan.job, date_of(plan.job, parent)
    reader, is_daily = DayReader(plan, keys, shelf), bool(date and (parent or job.train.window))
    today = reader.today(date, force=force)
    entries = earlier_entries(reader, parent, date)
    follows_unknown = any(entry.day.follows_unknown for entry in entries if not entry.day.date)
    entries.append(Entry(Day(date=date, state="learned", follows_unknown=follows_unknown), new=today))
    horizon = _horizon(plan, today) if shelf.store else math.inf

    def until(partition: Partition) -> float:
        return min(partition.manifest.labels_until or 0, horizon)

    _set_aside(job, shelf, entries)
    for entry in entries:
        if job.label_time and entry.learned and not entry.new and until(entry.learned) > (entry.day.labels_until or 0):
            entry.new = reader.adapted(entry.day.date, entry.learned)  # Its young rows have had more time since.
        if job.learns_held_out and entry.pending and not entry.new:
            entry.pending = reader.adapted(entry.day.date, entry.pending)

    overlaps = find_overlaps(entries) if len(entries) > 1 else Overlaps(0, {}, frozenset())
    may_repeat = not (is_daily or keys.encoder.reads_labels)
    taken = _taken(reader, entries, overlaps, may_repeat)
    own = taken.pop(len(entries) - 1)
    earlier = [
        Portion(partition, split, until(partition))
        for place, partition in taken.items()
        for split in (FOR_TRAINING if entries[place].new else (DEFERRED,) * job.learns_held_out)
    ]
    portions = {split: [*earlier * (split == "train"), Portion(own, split, until(own))] for split in SPLITS}
    if own is not today and not (own.rows(*SPLITS) and any(x.totals.rows for x in portions["train"])):
        if is_daily:
            raise NoRows("Every row of the input has been learned before.")
        raise JobError(
            "The model of train.init_from has learned every training row, so each would see its own label in the "
            "target statistics. Read newer rows, or start cold."
        )

    samples = [
        (partition.totals(split).positives, until(partition))
        for place, entry in enumerate(entries)
        if (partition := entry.new or entry.learned) and place not in overlaps.repeated
        for split in (("train",) if partition is today else FOR_TRAINING)
    ]
    days = [_after_run(job, shelf, entry, until(entry.new) if entry.new else None) for entry in entries]
    days[-1] = days[-1].changed(
        holds_out=own.rows(DEFERRED, *HELD_OUT) > 0, pending=shelf.name_of(own) if keys.is_recognizable else None
    )
    return Curriculum(
        today=today,
        portions=portions,
        days=tuple(_trimmed(job, days, overlaps.repeated, keys.is_recognizable)),
        delays=fit_delays(samples, until(today)) if job.label_time else None,
        holds_only_new_rows=is_daily,
    )


def held_out_curriculum(judged: EncodedManifest) -> Curriculum:
    """Returns the curriculum of a refit, which learns the rows that a run held out and holds none out itself."""
    *earlier, day = judged.days
    if (partition := Partition.named_by(day.pending)) is None:
        raise JobError("The held-out rows are no longer stored. Run `sparkwide encode --force`.")
    return Curriculum(
        today=partition,
        portions={split: [] for split in HELD_OUT} | {"train": [Portion(partition, DEFERRED, day.labels_until or 0)]},
        days=(*earlier, day.changed(holds_out=False, pending=None)),
        delays=next((target.delays for target in judged.encoder.targets if target.delays), None),
        holds_only_new_rows=True,
    )


def date_of(job: Job, parent: Parent | None) -> str:
    """Returns the date of the run's own day. A run that continues a model of its own date or later has none."""
    is_next = job.as_of and all(dates.is_before(day.date, job.as_of) for day in record_of(parent) if day.date)
    return job.as_of if job.as_of and is_next else ""


def nothing_new(job: Job, parent: Parent | None, cause: str) -> EmptyDay | NoRows:
    """Returns the error for an input with nothing to learn, which is no failure for a daily run."""
    if date_of(job, parent) and (job.train.init_from or job.train.window):
        return EmptyDay(f"There is nothing to learn on {job.as_of}, so no model is trained. {cause}")
    return NoRows(cause)


def _horizon(plan: Plan, today: Partition) -> float:
    """Returns the end of the run's day. A label that came later is the future, even if the input has it already."""
    newest = Totals.sum(map(today.totals, SPLITS)).spans.get(MOMENT, (0, 0))[1]
    clock, end = next(iter(plan.clocks.values()), None), dates.end_of(plan.job.as_of or "")
    second = clock and clock.second(newest)
    return max(end * second, newest) if end and second else math.inf


def _set_aside(job: Job, shelf: Shelf, entries: Sequence[Entry]) -> None:
    reasons = bad_days(job.promote or Promote(to=""), entries)
    for entry in entries:
        if entry.new and (reason := reasons.get(entry.day.date)):
            if entry.day.state != "set aside":
                what = "The changes" if entry.learned else "The rows"
                log.warning(
                    "%s of %s are set aside, since %s, unlike on the days around it.", what, entry.day.date, reason
                )
            if not entry.learned:
                rows, stored = entry.new.manifest.rows.read, shelf.name_of(entry.new)
                entry.day = Day(date=entry.day.date, state="set aside", rows=rows, reason=reason, partition=stored)
            entry.new = None


def _taken(reader: DayReader, entries: Sequence[Entry], overlaps: Overlaps, may_repeat: bool) -> dict[int, Partition]:
    """Returns the partition to take rows from for each entry that has any, by the entry's index."""
    job = reader.plan.job
    taken = {
        place: x for place, entry in enumerate(entries) if (x := entry.new or (job.learns_held_out and entry.pending))
    }
    if not overlaps.families:
        return taken
    choice = choose_rows(
        reader.plan.spark, entries, overlaps, list(taken), labels_come_late=bool(job.label_time), may_repeat=may_repeat
    )
    partitions = [(entries[place].day.date, taken[place]) for place in choice.entries]
    decided_by = [
        [entry.day.labels_until, *(x and x.manifest.fingerprint for x in (entry.learned, entry.pending, entry.new))]
        for entry in entries
    ]
    selected = selections(
        reader.keys, reader.shelf, partitions, choice.files, choice.rows, fingerprint(decided_by, may_repeat)
    )
    before, after = (sum(x.rows(*FOR_TRAINING) for x in side) for side in ([x for _, x in partitions], selected))
    if before > after:
        log.info("encode: the inputs of several runs share rows. Each row is learned once, and is then never held out.")
    return taken | dict(zip(choice.entries, selected, strict=True))


def _after_run(job: Job, shelf: Shelf, entry: Entry, labels_until: float | None) -> Day:
    day = entry.day
    if entry.new:
        manifest, until = entry.new.manifest, labels_until if job.label_time else None
        return Day(
            date=day.date,
            state="learned",
            rows=manifest.rows.read,
            partition=shelf.name_of(entry.new),
            labels_until=until,
            vitals=day.vitals or manifest.vitals,
            follows_unknown=day.follows_unknown,
        )
    if entry.learned:
        day = day.changed(
            partition=shelf.name_of(entry.learned), pending=entry.pending and shelf.name_of(entry.pending)
        )
    return day.changed(holds_out=False, pending=None) if job.learns_held_out else day


def _trimmed(job: Job, days: list[Day], repeated: frozenset[int], are_stored: bool) -> Iterator[Day]:
    """Yields the days without what no later run will need, so that the record and the store stay small."""
    for place, day in enumerate(days):
        age = len(days) - 1 - place
        if age >= reach_of(job) or place in repeated or not are_stored:
            day = day.changed(partition=None, pending=None)
        if day.date:
            yield day if age < _DAYS_WITH_VITALS else day.changed(vitals=None)
        elif not age:  # Relations to the label are compared only between dates.
            yield day.changed(vitals=day.vitals and day.vitals.changed(bins={}))
