"""What a training run is, as the driver and the workers both work it out."""

import time
from dataclasses import dataclass
from functools import cached_property

from sparkwide.artifacts.location import Location
from sparkwide.artifacts.manifests import Record, fingerprint
from sparkwide.artifacts.workdir import Workdir
from sparkwide.config import Job
from sparkwide.errors import JobError
from sparkwide.features.layout import Layout, lay_out
from sparkwide.store.bundle import Bundle
from sparkwide.store.checkpoints import Checkpoints, Epoch, Validation
from sparkwide.store.encoded import Encoded

_MAX_EPOCHS, _EPOCHS_WITHOUT_VALIDATION = 20, 3
_STEPS_AN_EPOCH = 200  # what a batch size chosen from the data aims at


def find_parent(job: Job) -> Bundle | None:
    """The model that the job continues from. A day run again starts from where it did the first time."""
    if not job.train.init_from:
        return None
    root = Location.of(job.train.init_from)
    if root == Workdir.of(job.workdir).model:
        raise JobError(
            "train.init_from is this job's own model, which it would overwrite. Use a new workdir."
        )
    parent = Bundle.find(root, before=job.as_of)
    if parent is None and not job.train.cold_start:
        when = f" from before {job.as_of}" if job.as_of and root.exists() else ""
        raise JobError(
            f"train.init_from: there is no model{when} in {root}. "
            "Check the path, or for a first run set train.cold_start = true."
        )
    return parent


@dataclass(frozen=True)
class Training:
    job: Job
    encoded: Encoded
    parent: Bundle | None

    @property
    def workdir(self) -> Workdir:
        return Workdir.of(self.job.workdir)

    @cached_property
    def layout(self) -> Layout:
        return lay_out(self.job, self.encoded.encoder, self.parent and self.parent.manifest.layout)

    @cached_property
    def fingerprint(self) -> str:
        job = self.job
        return fingerprint(self.encoded.manifest.fingerprint, job.model, job.optimizer, job.train.learning())

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.workdir.checkpoints, self.fingerprint)

    @property
    def batch_size(self) -> int:
        rows = self.encoded.rows("train")
        chosen = min(max(1 << (rows // _STEPS_AN_EPOCH).bit_length(), 64), 4096)
        return min(self.job.train.batch_size or chosen, rows)

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.encoded.rows("train") // self.batch_size)

    @property
    def total_steps(self) -> int:
        train = self.job.train
        if train.steps and not train.epochs:
            return train.steps
        epochs = train.epochs or (_MAX_EPOCHS if self.encoded.rows("valid") else _EPOCHS_WITHOUT_VALIDATION)
        return min(epochs * self.steps_per_epoch, train.steps or epochs * self.steps_per_epoch)


class Assignment(Record):
    """All that a worker's process is told. Its paths are absolute."""

    job: Job
    parent: str | None
    fingerprint: str
    fresh: bool = False
    """Whether to discard checkpoints that could be resumed."""
    index: int = 0
    addresses: list[str] = []
    all_gpus: list[list[str]] = []
    threads: int = 0
    started: float = 0

    @classmethod
    def of(cls, training: Training, fresh: bool = False) -> "Assignment":
        job = training.job.model_copy(update={"workdir": str(training.workdir.root), "spark": {}})
        parent = str(training.parent.root) if training.parent else None
        return cls(job=job, parent=parent, fingerprint=training.fingerprint, fresh=fresh, started=time.time())

    @property
    def gpus(self) -> list[str]:
        return self.all_gpus[self.index] if self.all_gpus else []

    def open(self) -> Training:
        parent = Bundle.open(Location(self.parent)) if self.parent else None
        training = Training(self.job, Encoded.open(Workdir.of(self.job.workdir).encoded), parent)
        if training.fingerprint != self.fingerprint:
            raise JobError(
                f"Another run has encoded into {self.job.workdir} meanwhile. Give each its own workdir."
            )
        return training


class TrainingReport(Record):
    """train.json"""

    model_id: str
    workers: int
    replicas: int
    device: str
    gpus: list[list[str]]
    """By worker: the GPU addresses that Spark assigned."""
    rows_per_second: float
    """While training, with reading from disk; without start-up, compiling, validation and checkpoints."""
    startup_seconds: float
    compile_seconds: float
    resumed_from_step: int
    init_from: str | None
    steps: int
    kept_step: int
    stopped_early: bool
    batch_size: int
    table_bytes: list[int]
    """By worker."""
    peak_memory_bytes: list[int]
    """By worker, before the export."""
    exchanged_bytes_per_step: int
    """What one replica hands to the others."""
    epochs: tuple[Epoch, ...]
    validations: tuple[Validation, ...]
    losses: tuple[tuple[int, float], ...]
    parameters: dict[str, list[int]]
    """The model's summary: the shape of each table and layer."""
