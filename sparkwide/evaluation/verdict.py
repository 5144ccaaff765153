"""Defines verdict.json, which records what the promotion gate found and decided."""

from typing import ClassVar

from pydantic import Field

from sparkwide.evaluation.metrics import Metrics
from sparkwide.models.bundle import Bundle
from sparkwide.storage.manifests import Manifest, Record
from sparkwide.storage.workdir import Workdir


class Finding(Record):
    """The result of one of the gate's checks."""

    check: str
    passed: bool
    detail: str
    sure: bool = True
    """Whether the result is clear. It is False if another sample of rows might well have given the other answer."""


class Verdict(Manifest):
    FILE: ClassVar[str] = "verdict.json"

    promoted: bool
    candidate: str
    live: str | None
    """The id of the model that was live when the candidate was judged."""
    as_of: str | None
    reasons: list[str]
    """The reasons why the candidate was refused."""
    findings: list[Finding]
    metrics: dict[str, Metrics]
    """The metrics of the "candidate" and the "live" model, measured on the same rows."""
    paired: Metrics = Field(default_factory=dict)
    """The comparison of the candidate with the live model: `relative_loss`, `auc_difference` and their `intervals`."""
    pointer: str | None = None
    """The location of the live pointer for which the candidate was judged."""
    empty: bool = False
    """Whether the day had no new rows. There is then no candidate, and its id is an empty text."""


def find_verdict(workdir: Workdir, candidate: Bundle) -> Verdict | None:
    verdict = Verdict.find(workdir.root)
    return verdict if verdict and verdict.candidate == candidate.model_id else None
