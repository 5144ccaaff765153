"""Defines `Transform`, the contract of a step from rows to rows that runs before the rows are encoded."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

from sparkwide.encodings.spec import FeatureSpec
from sparkwide.encodings.step import Step
from sparkwide.sources.derive import named
from sparkwide.sources.source import OpenSource
from sparkwide.transforms.context import Context


class Request(NamedTuple):
    """What is asked of a transform when it runs."""

    context: Context
    earlier: Sequence["Transform"]
    """The steps before this one."""
    columns: Collection[str] = ()
    """In scoring, the columns that are read after this step. The transform may leave any other unmade."""
    keeps_all: bool = True
    """Whether the source's other columns must stay."""


class Transform(Step):
    """A step that adds columns to rows, or chooses among them. Its fields are all that it needs to run again.

    A job's transforms run in the order of `TRANSFORMS`. The bundle stores the list, and `score`, the gate and
    `Model.transform` run that list and not the job's. This one numbers each user's rows:

        class Turn(Transform):
            kind: str = "turn"
            user: str

            @classmethod
            def of(cls, context):
                turn = context.job.turn
                return [cls(user=turn.user, makes={"turn": None}, reads={"turn": [turn.user]})] if turn else []

            def for_training(self, source, request):
                turn = f"row_number() OVER (PARTITION BY {sql.name(self.user)} ORDER BY 0)"
                return source.holding(sql.select(source.rows.frame, {"turn": turn}, keep=True))

    To use a transform in a job, list it in `TRANSFORMS` and give it a section in `config`. `predict` asks its caller
    for the transform's columns, unless `sparkwide.online` can make them.
    """

    READS_LOG: ClassVar[bool] = False
    """Whether a row's columns come from other rows of the job's input, so that no two rows are copies."""

    @classmethod
    @abstractmethod
    def of(cls, context: Context) -> Sequence[Self]:
        """Returns the job's transforms of this kind."""

    def fitted(self, source: OpenSource, context: Context) -> Self:
        """Returns the transform with what it must know of its input, which is `[input]` after the earlier steps."""
        return self

    @property
    def trains_on(self) -> list[str]:
        """The columns that the earlier steps must have made for it in training."""
        return self.inputs_of(self.makes)

    def inputs_of(self, columns: Collection[str]) -> list[str]:
        """Returns what a row needs in order to get those of the `columns` that this step makes."""
        return [column for name in named(columns, self.makes) for column in self.reads.get(name, ())]

    @abstractmethod
    def for_training(self, source: OpenSource, request: Request) -> OpenSource:
        """Returns the source with this step applied to its rows."""

    def for_scoring(self, source: OpenSource, request: Request) -> OpenSource:
        """Does the same for rows to score. Rows that bring the columns themselves stay as they are."""
        return self.for_training(source, request) if self.lacking(source, request.columns) else source

    def lacking(self, source: OpenSource, wanted: Collection[str]) -> list[str]:
        """Returns the `wanted` columns that this step makes and the source does not have."""
        return [name for name in named(wanted, self.makes) if not named([name], source.columns)]

    def adjusted(self, feature: FeatureSpec, steps: Sequence["Transform"]) -> FeatureSpec:
        """Returns a feature with what this step knows of the columns that it reads. `steps` are all the job's."""
        return feature

    def on_the_log(self, context: Context) -> Self:
        """Returns the transform as it applies to the log of the context's job, which may be of another day."""
        return self


def for_training(transforms: Sequence[Transform], source: OpenSource, context: Context) -> OpenSource:
    for place, transform in enumerate(transforms):
        source = without_where(transform.for_training(source, Request(context, transforms[:place])))
    return source


def for_scoring(
    transforms: Sequence[Transform],
    source: OpenSource,
    context: Context,
    wanted: Collection[str],
    *,
    keeps_all: bool = True,
) -> OpenSource:
    """Returns rows to score with the `wanted` columns."""
    for place, transform in enumerate(transforms):
        later = inputs_of(transforms[place + 1 :], wanted, supplied=source.columns)
        source = without_where(transform.for_scoring(source, Request(context, transforms[:place], later, keeps_all)))
    return source


def inputs_of(transforms: Sequence[Transform], wanted: Collection[str], supplied: Collection[str] = ()) -> list[str]:
    """Returns the `wanted` columns, and all those that the transforms make them from, unless they are `supplied`."""
    needed = list(wanted)
    for transform in reversed(transforms):
        # SQL is evaluated again wherever it can be, so its inputs count even for a column that is supplied.
        made = [x for x in named(needed, transform.makes) if transform.makes[x] or not named([x], supplied)]
        needed += transform.inputs_of(made)
    return list(dict.fromkeys(needed))


def without_where(source: OpenSource) -> OpenSource:
    """Returns the source as the later steps see it. The first step has applied its condition."""
    return replace(source, settings=source.settings.model_copy(update={"where": None}))
