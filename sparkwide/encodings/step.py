"""Defines what an encoder keeps of a transform. It needs no Spark, so that `predict` and the trainer can read it."""

from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field

from sparkwide.storage.manifests import Record


class Step(Record):
    """The stored form of a `Transform`. Any other keys are that transform's own settings and state."""

    model_config = ConfigDict(extra="allow")

    kind: str
    makes: dict[str, str | None] = Field(default_factory=dict)
    """The columns that it adds, each with its Spark SQL if it is computed from the row alone."""
    reads: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """For each column that it adds, the row's columns that it needs for that."""
    types: dict[str, Literal["text", "integer", "number"]] = Field(default_factory=dict)
    """The type that its SQL saw in each column in training, so that it sees the same when scoring."""


StoredStep = Annotated[Step, AfterValidator(lambda step: Step(**step.model_dump(mode="json")))]
"""The type of a record's field that holds any transform as a plain `Step`, just as it will be read back."""
