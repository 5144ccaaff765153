"""Chooses the model that scores. One that was refused or rolled back scores only if `score.model` names it."""

from typing import ClassVar

from sparkwide.config import Job
from sparkwide.dataset.encoded import Encoded
from sparkwide.errors import JobError
from sparkwide.models.bundle import Bundle, BundleManifest
from sparkwide.progress import log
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
        return Bundle.open(Location.of(job.score.model))
    workdir = Workdir.of(job.workdir)
    # If the data that made the model is still there, the job must not have changed since.
    own = Training.of(job).model() if Encoded.folder(job).exists() else Bundle.open(workdir.model)
    if not (rejected := rejection(job)):
        return own
    root = _pointer_of(job, _Verdict.find(workdir.root))
    if not (root and (live := Bundle.find(root))):
        raise nothing_live(rejected)
    log.warning("%s, so the live model %s scores in its place.", rejected, live.model_id)
    return live


def rejection(job: Job) -> str | None:
    """Returns the start of a sentence that says why the workdir's model may not score, or None if it may."""
    workdir = Workdir.of(job.workdir)
    if (model := BundleManifest.find(workdir.model)) is None:
        return None
    verdict, model_id = _Verdict.find(workdir.root), model.model_id
    pointer = Pointer.find(root) if (root := _pointer_of(job, verdict)) else None
    if pointer and pointer.live.model_id == model_id:
        return None
    if pointer and any(entry.model_id == model_id for entry in pointer.rolled_back):
        return f"Model {model_id} was rolled back"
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


def _pointer_of(job: Job, verdict: _Verdict | None) -> Location | None:
    place = job.promote.to if job.promote else verdict.pointer if verdict else None
    return Location.of(place) if place else None
