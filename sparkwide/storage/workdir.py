"""Names the files and folders that one run writes into its workdir."""

import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sparkwide.storage.dates import end_of
from sparkwide.storage.location import Location
from sparkwide.storage.ownership import MANIFEST


def store_of_days(workdir: str, date: str | None) -> Location | None:
    """Returns the folder that a daily job's runs share, which is its workdir with "days" in place of the date."""
    if not (date and end_of(date)):
        return None
    before, found, after = str(Location.of(workdir)).rpartition(date)
    return Location(f"{before}days{after}" if found else f"{after}/days")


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
    def timelines(self) -> Location:
        """The timelines of joins, aggregates and histories. Any stage makes one again if it is gone."""
        return self.root / "timelines"

    @property
    def checkpoints(self) -> Location:
        return self.root / "checkpoints"

    @property
    def model(self) -> Location:
        return self.root / "model"

    @property
    def judged(self) -> Location:
        """The model as it was judged, if `train.refit` then let it learn its held-out rows."""
        return self.root / "judged"

    @property
    def refit(self) -> "Workdir":
        """The workdir in which the held-out rows are learned. Only its logs and its train.json stay."""
        return Workdir(self.root / "refit")

    @property
    def evaluation(self) -> Location:
        return self.root / "evaluation"

    @property
    def tuning(self) -> Location:
        return self.root / "tuning"

    @property
    def tensorboard(self) -> Location:
        return self.root / "tensorboard"

    @property
    def logs(self) -> Location:
        return self.root / "logs"

    @cached_property
    def local_logs(self) -> Path:
        """The local folder that processes write their logs to.

        It is a temporary folder if the workdir is remote, since object stores allow no appending.
        """
        return self.logs.as_path() if self.root.is_local else Path(tempfile.mkdtemp(prefix="sparkwide-logs-"))

    def worker_log(self, index: int) -> Path:
        return self.local_logs / f"worker-{index}.log"

    def keep_log(self, log: Path) -> None:
        """Copies a log from `local_logs` into the workdir, unless it lies there already."""
        if Location.of(log.parent) != self.logs and log.exists():
            (self.logs / log.name).write_bytes(log.read_bytes())

    @property
    def count_json(self) -> Location:
        return self.root / "count.json"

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
    def score_rejected(self) -> Location:
        return self.root / "score-rejected"

    @property
    def verdict_json(self) -> Location:
        return self.root / "verdict.json"

    @property
    def report(self) -> Location:
        return self.root / "report.html"

    def replaced_by(self, stage: str) -> list[Location]:
        """Returns the files and folders that a stage replaces, except the encoded rows, which may lie elsewhere.

        Logs and TensorBoard's files are not listed, because stages only add to them.
        """
        report = [self.report] if (self.evaluation / MANIFEST).exists() else []
        return {
            "encode": [],
            "tune": [],
            "train": [self.model, self.checkpoints, self.train_json],
            "evaluate": [self.evaluation, self.metrics_json, self.report],
            "promote": [self.verdict_json, *report],
            "score": [self.score_json, self.score_rejected, *report],
        }[stage]
