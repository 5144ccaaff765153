"""Defines `Transform`, the contract of a step from rows to rows that runs before the rows are encoded."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from typing import ClassVar, NamedTuple, Self

from sparkwide.config import Job
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.encodings.step import Step
from sparkwide.sources.derive import named
from sparkwide.sources.source import OpenSource


class Request(NamedTuple):
    """What scoring asks of a transform."""

    columns: Collection[str]
    """The columns that are read after this step. The transform may leave any other unmade."""
    keeps_all: bool
    """Whether the source's other columns must stay."""
    log: OpenSource | None
    """The job's input after the steps before this one, if the transform reads it and there is one."""


class Transform(Step):
    """A step that adds columns to rows, or chooses among them. Its fields are all that it needs to run again.

    A job's transforms run in the order of `TRANSFORMS`. The bundle stores the list, and `score`, the gate and
    `Model.transform` run that list and not the job's. This one numbers each user's rows:

        class Turn(Transform):
            kind: str = "turn"
            user: str

            @classmethod
            def of(cls, job, sources):
                return job.turn and cls(user=job.turn.user, makes={"turn": None})

            @property
            def reads(self):
                return [self.user]

            def for_training(self, source):
                turn = f"row_number() OVER (PARTITION BY {sql.name(self.user)} ORDER BY 0)"
                return source.holding(sql.select(source.rows.frame, {"turn": turn}, keep=True))

    To use a transform in a job, list it in `TRANSFORMS` and give it a section in `config`.
    """

    READS_LOG: ClassVar[bool] = False
    """Whether a row's columns come from other rows of the job's input, so that no two rows are copies."""

    @classmethod
    @abstractmethod
    def of(cls, job: Job, sources: Sequence[OpenSource]) -> Self | None:
        """Returns the job's transform of this kind, or None if it has none. The first source is `[input]`."""

    @property
    def reads(self) -> list[str]:
        """The columns that earlier steps must leave for this one."""
        return []

    @abstractmethod
    def for_training(self, source: OpenSource) -> OpenSource:
        """Returns the source with this step applied to its rows."""

    def for_scoring(self, source: OpenSource, request: Request) -> OpenSource:
        """Does the same for rows to score. Rows that bring the columns themselves stay as they are."""
        return source if self.is_supplied(source.columns) else self.for_training(source)

    def is_supplied(self, columns: Collection[str]) -> bool:
        return bool(named(self.makes, columns))

    def adjusted(self, feature: FeatureSpec) -> FeatureSpec:
        """Returns a feature with any limit that this step sets on the column that the feature reads."""
        return feature
