"""Prepares a job's transforms for `predict`, which has no Spark: it translates their SQL and saves their timelines."""

from collections.abc import Callable, Collection, Sequence

from sparkwide.online.lookup import Timing
from sparkwide.online.timeline import FOLDER
from sparkwide.sources.derive import named
from sparkwide.sources.source import OpenSource
from sparkwide.storage.location import Location
from sparkwide.transforms.context import Context
from sparkwide.transforms.derive import Derive
from sparkwide.transforms.lookup import LookupTransform
from sparkwide.transforms.shards import write_newest
from sparkwide.transforms.transform import Request, Transform, for_training, inputs_of
from sparkwide.transforms.translation import translated

KEPT_WHOLE = 250_000
"""A timeline of up to this many entries is saved whole, so that `predict` can take a row of any time."""


def translated_for(
    wanted: Collection[str], steps: Sequence[Transform], source: OpenSource, context: Context
) -> list[Transform]:
    """Returns the steps with translations of the SQL that the `wanted` columns need. `source` is the job's input."""
    needed = inputs_of(steps, wanted)
    return [
        translated(step, for_training(steps[: index + 1], source, context).rows, needed)
        if isinstance(step, Derive)
        else step
        for index, step in enumerate(steps)
    ]


def save_timelines(
    wanted: Collection[str],
    steps: Sequence[Transform],
    context: Context,
    horizon_of: Callable[[Timing], float],
    root: Location,
) -> None:
    """Saves in `root` the newest part of each timeline that the `wanted` columns need."""
    needed = inputs_of(steps, wanted)
    for index, step in enumerate(steps):
        if isinstance(step, LookupTransform) and (made := named(needed, step.makes)):
            timeline = step.timeline(Request(context, steps[:index]))
            assert timeline is not None
            horizon = (
                horizon_of(step.timing) if step.timing and len(timeline) > KEPT_WHOLE else timeline.manifest.horizon
            )
            unread = [] if step.READS_LOG else [name for name in step.makes if name not in made]
            write_newest(context.spark, step, timeline, horizon, unread, root / FOLDER / str(index))
