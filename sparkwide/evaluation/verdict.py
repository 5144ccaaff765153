"""verdict.json: what the gate found."""

from typing import ClassVar

from pydantic import Field

from sparkwide.evaluation.metrics import Metrics
from sparkwide.models.bundle import Bundle
from sparkwide.storage.manifests import Manifest, Record
from sparkwide.storage.workdir import Workdir


class Finding(Record):
    check: str
    passed: bool
    detail: str
    sure: bool = True
    """False where other rows of the same kind might well have given the other answer."""


class Verdict(Manifest):
    FILE: ClassVar[str] = "verdict.json"

    promoted: bool
    candidate: str
    live: str | None
    """The model that was live when the candidate came."""
    as_of: str | None
    reasons: list[str]
    """Why it was refused."""
    findings: list[Finding]
    metrics: dict[str, Metrics]
    """Of "candidate" and "live", on the same rows."""
    paired: Metrics = Field(default_factory=dict)
    """The candidate against the live model: `relative_loss`, `auc_difference`, and their `intervals`."""
    pointer: str | None = None
    """The live pointer that the candidate was put to."""


def find_verdict(workdir: Workdir, candidate: Bundle) -> Verdict | None:
    verdict = Verdict.find(workdir.root)
    return verdict if verdict and verdict.candidate == candidate.model_id else None
