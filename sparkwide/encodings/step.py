"""Defines what an encoder keeps of a transform. It needs no Spark, so that `predict` and the trainer can read it."""

from typing import Literal

from pydantic import ConfigDict, Field

from sparkwide.storage.manifests import Record


class Step(Record):
    """The stored form of a `Transform`. Any other keys are that transform's own settings and state."""

    model_config = ConfigDict(extra="allow")

    kind: str
    makes: dict[str, str | None] = Field(default_factory=dict)
    """The columns that it adds, each with its Spark SQL if a caller could compute it from the row alone."""
    types: dict[str, Literal["text", "integer", "number"]] = Field(default_factory=dict)
    """The type that its SQL saw in each column in training, so that it sees the same when scoring."""
