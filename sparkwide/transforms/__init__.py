"""Lists the transforms, and runs a job's or a model's list of them on a source's rows."""

from collections.abc import Collection, Sequence

from sparkwide.config import Job
from sparkwide.encodings.encoder import Encoder
from sparkwide.sources.source import OpenSource
from sparkwide.transforms.derive import Derive
from sparkwide.transforms.history import Histories
from sparkwide.transforms.transform import Request, Transform

TRANSFORMS: dict[str, type[Transform]] = {
    "derive": Derive,
    "history": Histories,
}
"""The transforms by the names that manifests use, in the order in which they run."""


def of_job(job: Job, sources: Sequence[OpenSource]) -> list[Transform]:
    return [transform for kind in TRANSFORMS.values() if (transform := kind.of(job, sources))]


def of_model(encoder: Encoder) -> list[Transform]:
    return [TRANSFORMS[step.kind].model_validate(step.model_dump()) for step in encoder.transforms]


def for_training(transforms: Sequence[Transform], source: OpenSource) -> OpenSource:
    for transform in transforms:
        source = transform.for_training(source)
    return source


def for_scoring(
    transforms: Sequence[Transform],
    source: OpenSource,
    wanted: Collection[str],
    log: OpenSource | None = None,
    *,
    keeps_all: bool = True,
) -> OpenSource:
    """Returns rows to score with the `wanted` columns. `log` is the job's input, for the steps that read it."""
    for place, transform in enumerate(transforms):
        later = [*wanted, *(column for step in transforms[place + 1 :] for column in step.reads)]
        reads_log = log and transform.READS_LOG and not transform.is_supplied(source.columns)
        own = for_scoring(transforms[:place], log, transform.reads, keeps_all=False) if log and reads_log else None
        source = transform.for_scoring(source, Request(later, keeps_all, own))
    return source
