"""Removes the models and the bulky files of old runs, as `promote.keep` asks. Metrics, reports and verdicts stay."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from sparkwide.errors import SparkwideError
from sparkwide.evaluation.verdict import Verdict
from sparkwide.models.bundle import BundleManifest
from sparkwide.online.timeline import TimelineManifest
from sparkwide.progress import log
from sparkwide.registry.journal import Journal
from sparkwide.storage import dates, ownership
from sparkwide.storage.claims import writing
from sparkwide.storage.leases import locked
from sparkwide.storage.location import Location
from sparkwide.storage.pointer import Pointer, Promotion
from sparkwide.storage.workdir import Workdir


def prune(root: Location, keep: int, spared: Location) -> None:
    """Keeps the accepted, the rolled-back and the refused models of `keep` days each, and the workdir `spared`."""
    kept, old = _prune_pointer(root, keep)
    for entry in old:
        ownership.remove(Pointer.bundle_folder(root, entry.model_id))
    refusals = refusals_at(root)
    kept_refusals = _of_last_days(refusals, keep)
    old_refusals = [entry for entry in refusals if entry not in kept_refusals]
    old += old_refusals

    # The journal also knows the days that never reached the gate, and those that were in use at an earlier pruning.
    past = [
        record.workdir
        for record in Journal(root).records()
        if record.workdir and record.date and _is_before_all(record.date, kept)
    ]
    in_use = {spared.followed(), *(Location.of(entry.workdir).followed() for entry in kept)}
    kept_models = {entry.model_id for entry in (*kept, *kept_refusals)}
    for path in dict.fromkeys([*(entry.workdir for entry in old), *past]):
        if Location.of(path).followed() not in in_use:
            _prune_workdir(Workdir.of(path), root, {entry.model_id for entry in old}, kept_models)
    for entry in old_refusals:
        Pointer.refusal_file(root, entry.model_id).delete()


def _prune_pointer(root: Location, keep: int) -> tuple[list[Promotion], list[Promotion]]:
    """Takes old models off the pointer, and returns the accepted ones that stay and all that are taken off."""
    with locked(root):
        if (pointer := Pointer.find(root)) is None:
            return [], []
        # Two days stay in any case, since the live model's day starts from the day before when it is run again.
        needed = [*_of_last_days(pointer.promotions, max(keep, 2)), *pointer.promotions[-2:]]
        kept = [entry for entry in pointer.promotions if entry in needed]
        old = [entry for entry in pointer.promotions if entry not in needed]
        since = next(iter(dates.in_order(filter(None, [pointer.pruned_since, *(x.as_of for x in old)]))), None)
        old += pointer.rolled_back[:-keep]
        if old:
            pointer.changed(promotions=kept, rolled_back=pointer.rolled_back[-keep:], pruned_since=since).write(root)
    return kept, old


def _of_last_days(entries: Sequence[Promotion], days: int) -> list[Promotion]:
    """Returns the last entry of each of the last days, so that reruns of one day push no other day out.

    An entry with no date counts as a day of its own.
    """
    last: dict[str, Promotion] = {}
    for entry in reversed(entries):
        last.setdefault(entry.as_of or entry.model_id, entry)
    return list(last.values())[:days]


def _is_before_all(date: str, entries: Sequence[Promotion]) -> bool:
    return bool(entries) and all(entry.as_of and dates.is_before(date, entry.as_of) for entry in entries)


def refusals_at(root: Location) -> list[Promotion]:
    """Returns the recorded refusals, from oldest to newest."""
    found = []
    for file in sorted((root / Pointer.REFUSED).files(), key=lambda file: file.modified_ns):
        with suppress(ValueError):  # A file that does not parse is someone else's.
            entry = Promotion.model_validate(file.location.read_json())
            if file.location == Pointer.refusal_file(root, entry.model_id):
                found.append(entry)
    return found


def _prune_workdir(workdir: Workdir, root: Location, old: Collection[str], kept: Collection[str]) -> None:
    """Prunes a workdir, unless its model is still kept or was never put to this pointer's gate."""
    if not (workdir.model.exists() or workdir.checkpoints.exists() or _has_own_rows(workdir)):
        return
    try:
        with writing(workdir):
            if model := BundleManifest.find(workdir.model):
                verdict = Verdict.find(workdir.root)
                is_judged = verdict and (verdict.candidate, verdict.pointer) == (model.model_id, str(root))
                if model.model_id in kept or not (model.model_id in old or is_judged):
                    return
            if _has_own_rows(workdir):
                ownership.remove(workdir.encoded)
            for folder in workdir.timelines.children():
                ownership.remove(folder, TimelineManifest.FILE)
            for folder in (workdir.checkpoints, workdir.evaluation, workdir.judged, workdir.model):
                ownership.remove(folder)
    except SparkwideError as error:  # A failure to prune must not fail the stage, whose verdict stands.
        log.warning("An old run is not pruned. %s", error)


def _has_own_rows(workdir: Workdir) -> bool:
    return workdir.encoded.exists() and not (workdir.encoded / ownership.SHARED).exists()
