"""Chooses the model that scores.

A live pointer gives the model that was live on the job's date, and never a later one. A model that was refused or
rolled back scores only if `score.model` names its folder.
"""

import shlex
from typing import ClassVar

from sparkwide.config import Job
from sparkwide.dataset.encoded import Encoded
from sparkwide.dataset.parent import find_parent
from sparkwide.errors import EmptyDay, JobError
from sparkwide.models.bundle import Bundle, BundleManifest
from sparkwide.progress import log
from sparkwide.storage import dates
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Manifest
from sparkwide.storage.pointer import Pointer
from sparkwide.storage.workdir import Workdir
from sparkwide.training.plan import Training


class _Verdict(Manifest):
    """The part of the gate's verdict that scoring reads."""

    FILE: ClassVar[str] = "verdict.json"

    promoted: bool
    candidate: str
    pointer: str | None = None


def scoring_model(job: Job) -> Bundle:
    if job.score and job.score.model:
        return _model_at(Location.of(job.score.model), job)
    workdir, root = Workdir.of(job.workdir), pointer_of(job)
    pointer = Pointer.find(root) if root else None
    if rejected := rejection(job):
        if not (root and pointer):
            raise nothing_live(rejected)
        live = _model_at(root, job)
        log.warning("%s, so the live model %s scores in its place.", rejected, live.model_id)
        return live
    if root and pointer and job.as_of and not _awaits_the_gate(workdir, pointer):
        return _model_at(root, job)
    try:
        # If the data that made the model is still there, the job must not have changed since.
        return Training.of(job).model() if Encoded.folder(job).exists() else Bundle.open(workdir.model)
    except EmptyDay:
        if (standing := standing_model(job)) is None:
            raise
        return standing


def standing_model(job: Job) -> Bundle | None:
    """Returns the model that stands on a day which trains none: the one that was live then, or else the parent."""
    if (root := pointer_of(job)) and (pointer := Pointer.find(root)) and (entry := pointer.live_on(job.as_of)):
        return Bundle.open(Pointer.bundle_folder(root, entry.model_id))
    parent = find_parent(job)
    return Bundle.open(parent.root) if parent else None


def rejection(job: Job) -> str | None:
    """Returns the start of a sentence that says why the workdir's model may not score, or None if it may."""
    workdir = Workdir.of(job.workdir)
    if (model := BundleManifest.find(workdir.model)) is None:
        return None
    verdict, model_id = _Verdict.find(workdir.root), model.model_id
    pointer = Pointer.find(root) if (root := pointer_of(job)) else None
    if pointer and (entry := pointer.live_on(job.as_of)) and entry.model_id == model_id:
        return None
    if pointer and pointer.was_rolled_back(model_id):
        return f"Model {model_id} was rolled back"
    if pointer and model.parent and pointer.was_rolled_back(model.parent):
        return f"Model {model_id} continues one that was rolled back"
    if verdict and verdict.candidate == model_id:
        is_refused = not verdict.promoted
    else:  # A later attempt to promote it may have removed the verdict without writing a new one.
        is_refused = bool(root and Pointer.refusal_file(root, model_id).exists())
    return f"The gate refused model {model_id}" if is_refused else None


def nothing_live(rejected: str) -> JobError:
    return JobError(
        f"{rejected}, and no other is live, so nothing is scored. "
        "Mend what verdict.json says, or overrule the gate with `sparkwide promote --force`."
    )


def pointer_of(job: Job) -> Location | None:
    """Returns where the live pointer is for which the job's model is judged, if it has one."""
    if job.promote:
        return Location.of(job.promote.to)
    verdict = _Verdict.find(Workdir.of(job.workdir).root)
    return Location.of(verdict.pointer) if verdict and verdict.pointer else None


def _awaits_the_gate(workdir: Workdir, pointer: Pointer) -> bool:
    model = BundleManifest.find(workdir.model)
    return model is not None and all(entry.model_id != model.model_id for entry in pointer.promotions)


def _model_at(root: Location, job: Job) -> Bundle:
    """Returns the bundle at `root` or, if that is a live pointer, the model that was live on the job's date."""
    if (pointer := Pointer.find(root)) is None:
        return Bundle.open(root)
    if entry := pointer.live_on(job.as_of):
        return Bundle.open(Pointer.bundle_folder(root, entry.model_id))
    assert job.as_of
    if pointer.pruned_since and not dates.is_before(job.as_of, pointer.pruned_since):
        cause = f"promote.keep has removed the model that was live on {job.as_of} from {root}"
    else:
        cause = f"{root} has no model from {job.as_of} or before"
    own = shlex.quote(f"score.model={Workdir.of(job.workdir).model}")
    raise JobError(
        f"{cause}, and a later model would know that day's future. Score with a model of that day: "
        f"`sparkwide run` with --set train.cold_start=true --set {own} trains one if there is none."
    )
