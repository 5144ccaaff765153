"""Finds the parent model, from which a warm start continues, and reads what encoding needs from it."""

from dataclasses import dataclass

from sparkwide.config import Job
from sparkwide.dataset.encoded import Summary
from sparkwide.encodings.encoder import Encoder
from sparkwide.errors import JobError
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Manifest
from sparkwide.storage.migrations.data import data_from_1, data_from_2
from sparkwide.storage.pointer import Pointer
from sparkwide.storage.workdir import Workdir


class BundleData(Manifest):
    """The part of a bundle's manifest that describes its data."""

    MIGRATIONS = (data_from_1, data_from_2)

    model_id: str
    encoder: Encoder
    data: Summary


@dataclass(frozen=True)
class Parent:
    root: Location
    manifest: BundleData
    dates: tuple[str, ...] = ()
    """The dates of the models that its live pointer has had up to this one, if it was found through a pointer."""


def find_parent(job: Job) -> Parent | None:
    """Returns the model that `train.init_from` names, or None for a cold start.

    With `as_of`, it takes the last model from before that date, so a day that is run again starts from the same model.
    """
    if not job.train.init_from:
        return None
    root = Location.of(job.train.init_from)
    if root == Workdir.of(job.workdir).model:
        raise JobError("train.init_from is this job's own model, which it would overwrite. Use a new workdir.")
    folder = Pointer.follow(root, before=job.as_of)
    if folder and (manifest := BundleData.find(folder)):
        return Parent(folder, manifest, _dates_up_to(Pointer.find(root), manifest.model_id))
    if job.train.cold_start or Pointer.awaits_first_model(root):  # Then the path is not mistyped.
        return None
    when = f" from before {job.as_of}" if job.as_of and root.exists() else ""
    raise JobError(
        f"train.init_from: there is no model{when} in {root}. "
        "Check the path, or for a first run set train.cold_start = true."
    )


def _dates_up_to(pointer: Pointer | None, model_id: str) -> tuple[str, ...]:
    promotions = pointer.promotions if pointer else ()
    count = next((place + 1 for place, entry in enumerate(promotions) if entry.model_id == model_id), 0)
    return tuple(dict.fromkeys(entry.as_of for entry in promotions[:count] if entry.as_of))
