"""Maintains a live pointer by switching it to a new model, and by rolling it back."""

from datetime import UTC, datetime

from sparkwide.config import Job, Promote
from sparkwide.errors import JobError, SparkwideError
from sparkwide.models.bundle import Bundle, BundleManifest
from sparkwide.registry.journal import Journal
from sparkwide.storage import ownership
from sparkwide.storage.leases import locked
from sparkwide.storage.location import Location
from sparkwide.storage.pointer import Pointer, Promotion
from sparkwide.storage.publishing import publishing


def settings_of(job: Job) -> tuple[Promote, Location]:
    if job.promote is None:
        raise JobError("The job has no [promote] section. Add one, with `to` for the live pointer.")
    check_root(root := Location.of(job.promote.to))
    return job.promote, root


def check_root(root: Location) -> None:
    """Refuses a place for a live pointer that holds something else."""
    if root.exists() and (not root.is_folder() or (root / BundleManifest.FILE).exists()):
        raise JobError(f"promote.to is {root}, which is something else already. Choose a new folder.")
    Pointer.find(root)  # This refuses a live.json that another program wrote.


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
        moved = (expected or Pointer(promotions=())).changed(
            promotions=(*others, entry), rolled_back=rolled_back, alias_pending=False, moved_at=datetime.now(UTC)
        )
        moved.write(root)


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
        pointer = pointer.changed(
            promotions=pointer.promotions[:-1],
            rolled_back=(*pointer.rolled_back, pointer.live),
            alias_pending=bool(pointer.live.mlflow),
            moved_at=datetime.now(UTC),
        )
        pointer.write(root)
    Journal(root).note_rollback(pointer.rolled_back[-1])
    return pointer


def finish_rollback(root: Location, pointer: Pointer) -> None:
    """Records that MLflow's alias has followed `pointer`."""
    with locked(root):
        if (now := Pointer.find(root)) and now.live == pointer.live:
            now.changed(alias_pending=False).write(root)


def record_refusal(root: Location, entry: Promotion) -> None:
    """Records that the gate refused a model, so that it is not chosen to score and its workdir is pruned later."""
    Pointer.refusal_file(root, entry.model_id).write_json(entry.model_dump())
