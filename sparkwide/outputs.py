"""Checks, before any work starts, that each output of a job has a location that it may safely write to."""

from collections.abc import Iterator, Sequence
from itertools import permutations

from pyspark.sql import SparkSession

from sparkwide.config import Job, Score
from sparkwide.dataset.conversion import Conversion
from sparkwide.dataset.encoded import HELD_OUT, EncodedManifest
from sparkwide.errors import EmptyDay, JobError, SparkwideError
from sparkwide.evaluation.verdict import Verdict
from sparkwide.inference.scoring import stage as scoring
from sparkwide.inference.scoring.choosing import nothing_live, rejection
from sparkwide.inference.scoring.sinks import Folder, Table
from sparkwide.models.bundle import Bundle
from sparkwide.registry import live as registry
from sparkwide.storage.claims import encoded_of
from sparkwide.storage.location import Location
from sparkwide.storage.pointer import Pointer
from sparkwide.storage.publishing import check_target
from sparkwide.storage.workdir import Workdir
from sparkwide.training.plan import Training


def check_outputs(job: Job, stages: Sequence[str], converted: Location | None = None) -> None:
    """Raises if the outputs of `stages` would overwrite each other, an input, or files that are not sparkwide's.

    The workdir's contents are checked by `claim`, and a table of predictions by `check_table`.
    """
    workdir = Workdir.of(job.workdir)
    replaced = dict.fromkeys(place for stage in stages for place in workdir.replaced_by(stage))
    places = [(str(place), place) for place in [*replaced, *[encoded_of(job)] * ("encode" in stages)]]
    if "promote" in stages:
        places.append(("promote.to", registry.settings_of(job)[1] / Pointer.BUNDLES))
    folder = _score_folder(scoring.check_settings(job)) if "score" in stages else None
    places += [("score.path", folder.target)] if folder else []
    places += [("--output", converted)] if converted else []

    for (name, place), (outer_name, outer) in permutations(places, 2):
        if place.is_within(outer):
            raise JobError(f"{name} lies in {outer_name}, which this run replaces. Give each a folder of its own.")
    for source in _inputs(job, stages):
        for name, place in places:
            if source.is_within(place):
                raise JobError(f"The input {source} lies in {name}, which this run replaces. Move one of them.")

    if job.encoded:
        EncodedManifest.find(encoded_of(job))  # This raises if the folder holds another kind of output.
    if folder:
        folder.check()
    if converted:
        check_target(converted, Conversion.FILE)
    if "score" in stages:
        _check_scoring_model(job, stages)


def check_table(spark: SparkSession, job: Job) -> None:
    """Checks that the job's table of predictions, if it has one, can be created or written."""
    if job.score and job.score.table:
        table = Table.of(spark, job, job.score.partition)
        if not table.exists():
            table.try_creating()
        elif job.score.mode != "append":  # The partition to append is not known yet.
            table.check()


def shared_folders(job: Job, stages: Sequence[str]) -> dict[str, Location]:
    """Returns, by job key, the folders that the executors must see just as the driver does.

    For a folder that a stage replaces as a whole, its parent is returned.
    """
    folders = {"workdir": Workdir.of(job.workdir).root}
    if job.encoded:
        folders["encoded"] = encoded_of(job).parent
    if job.score and job.score.path and "score" in stages:
        folders["score.path"] = Location.of(job.score.path).parent
    if job.promote and "promote" in stages:
        folders["promote.to"] = Location.of(job.promote.to)
    return {key: folder for key, folder in folders.items() if key == "workdir" or folder.is_local}


def scores_with_live(job: Job) -> bool:
    """Returns whether `score.model` names the job's own live pointer."""
    model = job.score and job.score.model
    return bool(model and job.promote and Location.of(model).followed() == Location.of(job.promote.to).followed())


def lacks_scorer(job: Job, verdict: Verdict) -> bool:
    """Returns whether the run would score with the live model, but the gate has left no model live."""
    names_another = job.score and job.score.model and not scores_with_live(job)
    return not (verdict.promoted or verdict.live or names_another)


def emptiness(job: Job) -> EmptyDay | None:
    """Returns the error that says so if `encode` found the job's day to be empty, and otherwise None."""
    try:
        Training.of(job)
    except SparkwideError as error:
        return error if isinstance(error, EmptyDay) else None
    return None


def _score_folder(settings: Score) -> Folder | None:
    """Returns the folder that scoring replaces, or None if it writes a table or only appends a batch."""
    if settings.table or settings.mode == "append":
        return None
    return Folder(Location.of(settings.path or ""), settings.partition)


def _inputs(job: Job, stages: Sequence[str]) -> Iterator[Location]:
    scored = job.score.input if job.score and "score" in stages else None
    for source in filter(None, [job.input, *job.join, *map(job.source_of, HELD_OUT), scored]):
        yield from map(Location.of, source.path or ())


def _check_scoring_model(job: Job, stages: Sequence[str]) -> None:
    if not (job.score and job.score.model) or Bundle.find(root := Location.of(job.score.model)):
        return
    if scores_with_live(job):
        if "promote" not in stages:
            if "train" not in stages and (empty := emptiness(job)):
                raise EmptyDay(f"{empty} No model is live yet, so nothing is scored.")
            if "train" not in stages and (rejected := rejection(job)):
                raise nothing_live(rejected)
            advice = "Add --promote" if "train" in stages else "Run `sparkwide promote` first"
            raise JobError(f"score.model is the live pointer {root}, and no model is live yet. {advice}.")
    elif not ("train" in stages and root.is_within(Workdir.of(job.workdir).model)):
        raise JobError(f"score.model: there is no model in {root}. Check the path.")
