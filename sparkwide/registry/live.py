"""Maintains a live pointer by switching it to a new model, rolling it back, and pruning old runs."""

from contextlib import suppress

from sparkwide.config import Job, Promote
from sparkwide.errors import JobError, SparkwideError
from sparkwide.models.bundle import Bundle, BundleManifest
from sparkwide.progress import log
from sparkwide.storage import ownership
from sparkwide.storage.claims import writing
from sparkwide.storage.leases import locked
from sparkwide.storage.location import Location
from sparkwide.storage.pointer import Pointer, Promotion
from sparkwide.storage.publishing import publishing
from sparkwide.storage.workdir import Workdir


def settings_of(job: Job) -> tuple[Promote, Location]:
    if job.promote is None:
        raise JobError("The job has no [promote] section. Add one, with `to` for the live pointer.")
    root = Location.of(job.promote.to)
    if root.exists() and (not root.is_folder() or (root / BundleManifest.FILE).exists()):
        raise JobError(f"promote.to is {root}, which is something else already. Choose a new folder.")
    Pointer.find(root)  # This refuses a live.json that another program wrote.
    return job.promote, root


def switch(root: Location, expected: Pointer | None, candidate: Bundle, entry: Promotion) -> None:
    """Makes `candidate` the live model, or raises an error if the pointer differs from `expected`."""
    folder = Pointer.bundle_folder(root, candidate.model_id)
    if BundleManifest.find(folder) is None:
        candidate.verify()
        with publishing(folder) as draft:
            candidate.root.copy_to(draft)
            if Bundle.open(draft).model_id != candidate.model_id:
                raise SparkwideError(f"{candidate.root} was replaced while it was being promoted. Run promote again.")
    with locked(root):
        if (now := Pointer.find(root)) != expected:
            if not now or all(other.model_id != entry.model_id for other in (*now.promotions, *now.rolled_back)):
                ownership.remove(folder)
            raise SparkwideError(f"The live model at {root} changed during the comparison. Run promote again.")
        others = [
            earlier for earlier in (expected.promotions if expected else ()) if earlier.model_id != entry.model_id
        ]
        rolled_back = [
            earlier for earlier in (expected.rolled_back if expected else ()) if earlier.model_id != entry.model_id
        ]
        Pointer(promotions=(*others, entry), rolled_back=tuple(rolled_back)).write(root)


def roll_back(root: Location) -> Pointer:
    """Makes the previous model live again, unless the last rollback still waits for `finish_rollback`."""
    if Pointer.find(root) is None:
        raise JobError(f"{root} is no live pointer. Give the folder that the job has in promote.to.")
    with locked(root):
        pointer = Pointer.find(root)
        if pointer and pointer.alias_pending:
            return pointer
        if pointer is None or len(pointer.promotions) < 2:
            raise JobError(f"{root} has no earlier model to return to.")
        pointer = Pointer(
            promotions=pointer.promotions[:-1],
            rolled_back=(*pointer.rolled_back, pointer.live),
            alias_pending=bool(pointer.live.mlflow),
        )
        pointer.write(root)
    return pointer


def finish_rollback(root: Location, pointer: Pointer) -> None:
    """Records that MLflow's alias has followed `pointer`."""
    with locked(root):
        if (now := Pointer.find(root)) and now.live == pointer.live:
            now.changed(alias_pending=False).write(root)


def record_refusal(root: Location, entry: Promotion) -> None:
    """Records that the gate refused a model, so that it is not chosen to score and its workdir is pruned later."""
    Pointer.refusal_file(root, entry.model_id).write_json(entry.model_dump())


def prune(root: Location, keep: int, spared: Location) -> None:
    """Removes the encoded data, checkpoints and models of old runs. Their metrics, reports and verdicts stay."""
    with locked(root):
        if (pointer := Pointer.find(root)) is None:
            return
        kept = pointer.promotions[-max(keep, 2) :]
        rolled_back = pointer.rolled_back[-keep:]
        old = [entry for entry in (*pointer.promotions, *pointer.rolled_back) if entry not in (*kept, *rolled_back)]
        if old:
            pointer.changed(promotions=kept, rolled_back=rolled_back).write(root)
    for entry in old:
        ownership.remove(Pointer.bundle_folder(root, entry.model_id))
    refusals = _refusals(root)[:-keep]
    in_use = {spared.followed(), *(Location.of(entry.workdir).followed() for entry in kept)}
    for entry in (*old, *(entry for entry, _ in refusals)):
        if Location.of(entry.workdir).followed() not in in_use:
            _prune_workdir(entry)
    for _, file in refusals:
        file.delete()


def _refusals(root: Location) -> list[tuple[Promotion, Location]]:
    """Returns the recorded refusals, each with its file, from oldest to newest."""
    found = []
    for file in sorted((root / Pointer.REFUSED).files(), key=lambda file: file.modified_ns):
        with suppress(ValueError):  # A file that does not parse is someone else's.
            entry = Promotion.model_validate(file.location.read_json())
            if file.location == Pointer.refusal_file(root, entry.model_id):
                found.append((entry, file.location))
    return found


def _prune_workdir(entry: Promotion) -> None:
    workdir = Workdir.of(entry.workdir)
    if not workdir.model.exists():
        return
    try:
        with writing(workdir):
            if (model := BundleManifest.find(workdir.model)) and model.model_id == entry.model_id:
                if not (workdir.encoded / ownership.SHARED).exists():
                    ownership.remove(workdir.encoded)
                for folder in (workdir.checkpoints, workdir.evaluation, workdir.model):
                    ownership.remove(folder)
    except SparkwideError as error:  # A failure to prune must not fail the stage, whose verdict stands.
        log.warning("An old run is not pruned. %s", error)
