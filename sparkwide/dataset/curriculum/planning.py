"""Puts together a run's curriculum from the days that it looks at."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sparkwide.config import Job, Promote
from sparkwide.dataset.curriculum.bad_days import set_bad_days_aside
from sparkwide.dataset.curriculum.entries import Entry, entries_up_to, reach_of, record_of
from sparkwide.dataset.curriculum.overlaps import Overlaps, choose_rows, find_overlaps
from sparkwide.dataset.curriculum.reading import DayReader
from sparkwide.dataset.curriculum.recording import after_run, trimmed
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

_ALL_LEARNED = "Every row of the input has been learned before."
_OWN_LABELS = " Each would see its own label in the target statistics. Read newer rows, or start cold."


class Portion(NamedTuple):
    """One split of one partition, which a run takes whole."""

    partition: Partition
    split: str
    labels_until: float | None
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
    job, date, reader = plan.job, date_of(plan.job, parent), DayReader(plan, keys, shelf)
    today = reader.today(date, force=force)
    entries = entries_up_to(reader, parent, date, today)
    set_bad_days_aside(job.promote or Promote(to=""), entries, shelf)
    if job.label_time:
        _let_labels_age(reader, entries, _horizon(plan, today) if shelf.store else math.inf)

    # A warm start with no date may be meant to train on the same rows again.
    is_daily = bool(date and (parent or job.train.window))
    overlaps = find_overlaps(entries)
    taken = _taken(reader, entries, overlaps, may_repeat=not (is_daily or keys.encoder.reads_labels))
    own, portions = taken[len(entries) - 1], _portions(entries, taken)
    if own is not today and not (own.rows(*SPLITS) and any(portion.totals.rows for portion in portions["train"])):
        raise NoRows(_ALL_LEARNED) if is_daily else JobError(_ALL_LEARNED + _OWN_LABELS)

    days = [after_run(entry, shelf, learns_held_out=job.learns_held_out) for entry in entries]
    days[-1] = days[-1].changed(holds_out=own.rows(DEFERRED, *HELD_OUT) > 0, pending=shelf.name_of(own))
    return Curriculum(
        today=today,
        portions=portions,
        days=trimmed(days, reach_of(job) if keys.is_recognizable else 0, overlaps.repeated),
        delays=_delays(entries, overlaps.repeated) if job.label_time else None,
        holds_only_new_rows=is_daily,
    )


def held_out_curriculum(judged: EncodedManifest) -> Curriculum:
    """Returns the curriculum of a refit, which learns the rows that a run held out and holds none out itself.

    A recommender takes them together with the run's training rows. On the newest events alone it would forget much.
    """
    *earlier, day = judged.days
    if (partition := Partition.named_by(day.pending)) is None:
        raise JobError("The held-out rows are no longer stored. Run `sparkwide encode --force`.")
    splits = FOR_TRAINING if judged.encoder.target.RECOMMENDS else (DEFERRED,)
    return Curriculum(
        today=partition,
        portions={x: [] for x in HELD_OUT} | {"train": [Portion(partition, x, day.labels_until) for x in splits]},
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


def _let_labels_age(reader: DayReader, entries: Sequence[Entry], horizon: float) -> None:
    """Notes up to when each day's late labels are known, and takes a learned day again if that time has moved on."""
    for entry in entries:
        if partition := entry.new or entry.learned:
            entry.labels_until = min(partition.manifest.labels_until or 0, horizon)
            if not entry.new and entry.labels_until > (entry.day.labels_until or 0):
                entry.new = reader.adapted(entry.day.date, partition)


def _taken(
    reader: DayReader, entries: Sequence[Entry], overlaps: Overlaps, *, may_repeat: bool
) -> dict[int, Partition]:
    """Returns, by the entry's index, the partition that holds just the rows which the run takes from each day."""
    job, taken = reader.plan.job, {}
    for place, entry in enumerate(entries):
        if entry.pending and job.learns_held_out and not entry.new:
            taken[place] = entry.pending = reader.adapted(entry.day.date, entry.pending)
        elif entry.new:
            taken[place] = entry.new
    if not overlaps.families:
        return taken

    log.info("encode: some rows have been read before. Each is learned once, and is then never held out.")
    choice = choose_rows(
        reader.plan.spark, entries, overlaps, list(taken), labels_come_late=bool(job.label_time), may_repeat=may_repeat
    )
    partitions = [(entries[place].day.date, taken[place]) for place in choice.entries]
    reason = fingerprint([entry.fingerprint for entry in entries], may_repeat)
    selected = selections(reader.keys, reader.shelf, partitions, choice.files, choice.rows, reason)
    return taken | dict(zip(choice.entries, selected, strict=True))


def _portions(entries: Sequence[Entry], taken: Mapping[int, Partition]) -> dict[str, list[Portion]]:
    """Returns the run's splits. Earlier days give only training rows, and today's rows keep their splits."""
    portions: dict[str, list[Portion]] = {split: [] for split in SPLITS}
    for place, partition in taken.items():
        entry = entries[place]
        if entry is entries[-1]:
            for split in SPLITS:
                portions[split].append(Portion(partition, split, entry.labels_until))
        else:
            splits = FOR_TRAINING if entry.new else (DEFERRED,)
            portions["train"] += [Portion(partition, split, entry.labels_until) for split in splits]
    return portions


def _delays(entries: Sequence[Entry], repeated: Collection[int]) -> Delays:
    """Fits the delays of late labels to the positives of every stored day, except those that are held out today."""
    samples = [
        (partition.totals(split).positives, entry.labels_until or 0)
        for place, entry in enumerate(entries)
        if (partition := entry.new or entry.learned) and place not in repeated
        for split in (("train",) if entry is entries[-1] else FOR_TRAINING)
    ]
    return fit_delays(samples, entries[-1].labels_until or 0)
