"""The layout of what one run writes."""

import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sparkwide.storage.location import Location


@dataclass(frozen=True)
class Workdir:
    root: Location

    @classmethod
    def of(cls, path: str) -> "Workdir":
        return cls(Location.of(path))

    @property
    def encoded(self) -> Location:
        return self.root / "encoded"

    @property
    def checkpoints(self) -> Location:
        return self.root / "checkpoints"

    @property
    def model(self) -> Location:
        return self.root / "model"

    @property
    def evaluation(self) -> Location:
        return self.root / "evaluation"

    @property
    def tensorboard(self) -> Location:
        return self.root / "tensorboard"

    @property
    def logs(self) -> Location:
        return self.root / "logs"

    @cached_property
    def local_logs(self) -> Path:
        """Processes can only log to this machine's disk."""
        return self.logs.as_path() if self.root.is_local else Path(tempfile.mkdtemp(prefix="sparkwide-logs-"))

    @property
    def train_json(self) -> Location:
        return self.root / "train.json"

    @property
    def metrics_json(self) -> Location:
        return self.root / "metrics.json"

    @property
    def score_json(self) -> Location:
        return self.root / "score.json"

    @property
    def verdict_json(self) -> Location:
        return self.root / "verdict.json"

    @property
    def report(self) -> Location:
        return self.root / "report.html"
