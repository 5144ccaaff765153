"""Lists the transforms, and puts a job's in the order in which they can run."""

from collections.abc import Iterator, Sequence

from sparkwide.encodings.encoder import Encoder
from sparkwide.errors import JobError
from sparkwide.sources.derive import mentioned, named, needed_by
from sparkwide.sources.source import OpenSource
from sparkwide.transforms.aggregate import AggregateTransform
from sparkwide.transforms.context import Context
from sparkwide.transforms.derive import Derive
from sparkwide.transforms.history import HistoryTransform
from sparkwide.transforms.join import JoinTransform
from sparkwide.transforms.negatives import Negatives
from sparkwide.transforms.retrieval import Taken
from sparkwide.transforms.transform import Request, Transform, for_scoring, for_training, inputs_of, without_where

__all__ = ["TRANSFORMS", "Context", "Derive", "Transform", "for_scoring", "for_training", "inputs_of"]

TRANSFORMS: dict[str, type[Transform]] = {
    "derive": Derive,
    "negatives": Negatives,
    "join": JoinTransform,
    "aggregate": AggregateTransform,
    "history": HistoryTransform,
    "taken": Taken,
}
"""The transforms by the names that manifests use, in the order in which they run."""


def of_job(context: Context, source: OpenSource) -> tuple[list[Transform], OpenSource]:
    """Returns the job's transforms, and `source`, which is its input, after them."""
    fitted: list[Transform] = []
    for step in _in_order(context, [step for kind in TRANSFORMS.values() for step in kind.of(context)], source):
        step = step.fitted(source, context)
        source = without_where(step.for_training(source, Request(context, tuple(fitted))))
        fitted.append(step)
    return fitted, source


def of_model(encoder: Encoder) -> list[Transform]:
    return [TRANSFORMS[step.kind].model_validate(step.model_dump()) for step in encoder.transforms]


def _in_order(context: Context, steps: Sequence[Transform], source: OpenSource) -> Iterator[Transform]:
    """Yields the steps with `[derive]` in parts, since an expression must follow the steps that it reads."""
    waiting, others = dict(context.job.derive), [step for step in steps if not isinstance(step, Derive)]

    def ready(coming: Sequence[Transform]) -> dict[str, str]:
        unmade = [name for step in coming for name in step.makes if not named([name], source.columns)]
        return {x: waiting[x] for x in waiting if not mentioned(needed_by([x], waiting).values(), unmade)}

    def taken(expressions: dict[str, str]) -> Derive:
        return Derive(makes={name: waiting.pop(name) for name in expressions})

    first = taken(ready(others))
    late = mentioned([source.settings.where], [*waiting, *(name for step in others for name in step.makes)])
    if late and not named(late, source.columns):
        raise JobError(f"input.where cannot use {late[0]!r}, which is made only for the rows that it keeps.")
    yield first
    for place, step in enumerate(others):
        if named(step.trains_on, waiting):
            yield taken(ready(others[place:]))
        yield step
    if waiting:
        yield taken(dict(waiting))
