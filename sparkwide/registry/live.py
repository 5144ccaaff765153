"""Keeps house behind a live pointer: switching it, rolling back, and pruning old work."""

from sparkwide.config import Job, Promote
from sparkwide.errors import JobError, SparkwideError
from sparkwide.models.bundle import Bundle, BundleManifest
from sparkwide.storage.location import Location
from sparkwide.storage.pointer import Pointer, Promotion
from sparkwide.storage.publishing import locked, publishing
from sparkwide.storage.workdir import Workdir

_REFUSED = "refused"


def settings_of(job: Job) -> tuple[Promote, Location]:
    if job.promote is None:
        raise JobError("The job has no [promote] section. Add one, with `to` for the live pointer.")
    root = Location.of(job.promote.to)
    if root.exists() and (not root.is_folder() or (root / BundleManifest.FILE).exists()):
        raise JobError(f"promote.to is {root}, which is something else already. Choose a new folder.")
    return job.promote, root


def switch(root: Location, seen: Pointer | None, candidate: Bundle, entry: Promotion) -> None:
    """Makes `candidate` live, unless the pointer has moved since it was `seen`."""
    folder = Pointer.bundle_folder(root, candidate.model_id)
    if BundleManifest.find(folder) is None:
        candidate.verify()
        with publishing(folder) as draft:
            candidate.root.copy_to(draft)
            if Bundle.open(draft).model_id != candidate.model_id:
                raise SparkwideError(f"{candidate.root} was replaced while it was being promoted. Run promote again.")
    with locked(root):
        if Pointer.find(root) != seen:
            raise SparkwideError(f"The live model at {root} changed during the comparison. Run promote again.")
        others = [earlier for earlier in (seen.promotions if seen else ()) if earlier.model_id != entry.model_id]
        rolled_back = [earlier for earlier in (seen.rolled_back if seen else ()) if earlier.model_id != entry.model_id]
        Pointer(promotions=(*others, entry), rolled_back=tuple(rolled_back)).write(root)


def roll_back(root: Location) -> Pointer:
    with locked(root):
        pointer = Pointer.find(root)
        if pointer is None or len(pointer.promotions) < 2:
            raise JobError(f"{root} has no earlier model to return to.")
        pointer = Pointer(promotions=pointer.promotions[:-1], rolled_back=(*pointer.rolled_back, pointer.live))
        pointer.write(root)
    return pointer


def record_refusal(root: Location, entry: Promotion) -> None:
    """So that its workdir is pruned in its turn."""
    (root / _REFUSED / f"{entry.model_id}.json").write_json(entry.model_dump())


def prune(root: Location, keep: int, spared: Location) -> None:
    """Removes the heavy parts of old runs. Their metrics, reports and verdicts stay."""
    with locked(root):
        if (pointer := Pointer.find(root)) is None:
            return
        kept = pointer.promotions[-max(keep, 2) :]
        rolled_back = pointer.rolled_back[-keep:]
        old = [entry for entry in (*pointer.promotions, *pointer.rolled_back) if entry not in (*kept, *rolled_back)]
        if old:
            Pointer(promotions=kept, rolled_back=rolled_back).write(root)
    for entry in old:
        _remove(Pointer.bundle_folder(root, entry.model_id))
    refusals = sorted((root / _REFUSED).files(), key=lambda file: file.modified_ns)[:-keep]
    old += [Promotion.model_validate(file.location.read_json()) for file in refusals]
    in_use = {str(spared), *(entry.workdir for entry in kept)}
    for entry in (entry for entry in old if entry.workdir not in in_use):
        workdir = Workdir.of(entry.workdir)
        if (model := BundleManifest.find(workdir.model)) and model.model_id == entry.model_id:
            for folder in (workdir.encoded, workdir.checkpoints, workdir.evaluation, workdir.model):
                _remove(folder)
    for file in refusals:
        file.location.delete()


def _remove(folder: Location) -> None:
    (folder / BundleManifest.FILE).delete()  # first, so that what a kill leaves does not count as whole
    folder.delete()
