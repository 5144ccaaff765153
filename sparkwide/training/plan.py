"""Describes a training run, so that the driver and the workers derive the same plan from a job."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, TypeVar

from sparkwide.config import Job, Model, Optimizer
from sparkwide.config.defaults import batch_size_for, with_defaults
from sparkwide.config.features import MODEL_KEYS
from sparkwide.dataset.encoded import Encoded
from sparkwide.dataset.parent import find_parent
from sparkwide.encodings.continuing import cannot_carry_over, differences, predecessors
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.resolve import blocks_of
from sparkwide.errors import JobError
from sparkwide.models.bundle import Bundle
from sparkwide.models.layout import Layout, TableSpec
from sparkwide.models.networks import network_of
from sparkwide.models.optimizers import Chain, optimizer_of
from sparkwide.models.planning import lay_out
from sparkwide.storage.fingerprints import fingerprint
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Record
from sparkwide.storage.migrations.fingerprints import training_fingerprints
from sparkwide.storage.workdir import Workdir
from sparkwide.training.checkpoints import Checkpoints
from sparkwide.training.state import Epoch, Validation

Gpu = TypeVar("Gpu")

_MAX_EPOCHS, _EPOCHS_WITHOUT_VALIDATION = 20, 3


def check_continuation(job: Job, parent: Bundle, encoder: Encoder | None = None) -> None:
    """Raises `JobError` if the job cannot warm-start from the parent model.

    Learning rates, decay, dropout and the choice of features may change. Settings that give the weights or the
    optimizer's state their meaning may not.
    """
    job = with_defaults(job, parent.manifest.data.recipe.defaults)
    earlier, free = parent.manifest, {"dropout", "ensemble", "initializer", "init_scale", "norm_group"}
    # A key that the parent's release did not have counts as its default.
    before = Model().model_dump(mode="json") | earlier.model.model_dump(mode="json")
    changes = differences("model.", job.model.model_dump(mode="json", exclude=free), before)
    for part, optimizer in job.optimizer:
        changes += differences(f"optimizer.{part}.", {"type": optimizer.type}, earlier.optimizer[part])
    for label, was in zip(job.every_label, earlier.data.recipe.job.every_label, strict=False):
        if label.task == "regression":
            changes += differences("label.", {"standardize": label.standardize}, was.model_dump())
    if encoder and not changes:
        changes += _layout_changes(job, encoder, parent)
    if changes:
        raise cannot_carry_over(changes[0])


def _layout_changes(job: Job, encoder: Encoder, parent: Bundle) -> list[str]:
    layout, earlier, changes = lay_out(job, encoder), parent.manifest.layout, []
    before = {name: was.name for name, was in predecessors(encoder, parent.encoder).items()}
    for name, was in before.items():
        changes += differences(f"in the feature {name!r}, ", layout.keys_of(name), earlier.keys_of(was))
    if not network_of(job.model).NAMES_INPUTS:
        now, then = ({*x.deep_numbers, *chain(*x.embeddings)} for x in (layout, earlier))
        kept = {name for name in now & then if before.get(name) == name}
        rule = f'a network of type "{job.model.type}" must keep its inputs, but'
        changes += [
            f"{rule} the feature {name!r} was added, dropped or changed" for name in sorted((now | then) - kept)
        ]
        if list(layout.scalings(encoder)) != list(earlier.scalings(parent.encoder)):
            changes.append(f"{rule} its numbers are in another order")
    return changes


def feature_keys(job: Job, encoder: Encoder) -> dict[str, dict[str, Any]]:
    """Returns each feature's model settings, with pretrained embeddings given as file names, sizes and times."""
    blocks = blocks_of(job, encoder).items()
    found = {name: block.model_dump(mode="json", include=MODEL_KEYS, exclude_defaults=True) for name, block in blocks}
    for keys in (keys for keys in found.values() if "pretrained" in keys):
        if not (files := Location.of(keys["pretrained"]).files()):
            raise JobError(f"pretrained: there is nothing at {keys['pretrained']}. Check the path.")
        keys["pretrained"] = [(file.location.name, file.size, file.modified_ns) for file in files]
    return found


@dataclass(frozen=True)
class Training:
    """One training run, made of a job, its encoded data, and the model that it warm-starts from, if any."""

    job: Job
    encoded: Encoded
    parent: Bundle | None

    @classmethod
    def of(cls, job: Job) -> "Training":
        """Returns the job's training run, and refuses encoded data that was made with other settings."""
        earlier = find_parent(job)
        parent = Bundle.open(earlier.root) if earlier else None
        encoded = Encoded.of(job, parent.model_id if parent else None)
        if parent:
            check_continuation(job, parent, encoded.encoder)
        job = with_defaults(job, encoded.manifest.recipe.defaults, validates=bool(encoded.rows("valid")))
        return cls(job, encoded, parent)

    def trained(self) -> Bundle | None:
        """Returns the workdir's model if it was trained on this data with these settings, and otherwise None."""
        bundle, fingerprints = (
            Bundle.find(self.workdir.model),
            {self.fingerprint, *self._former_fingerprints([self.job.train.epochs])},
        )
        return bundle if bundle and bundle.manifest.fingerprint in fingerprints else None

    def model(self) -> Bundle:
        Bundle.open(self.workdir.model)
        if (bundle := self.trained()) is None:
            raise JobError(
                f"{self.workdir.model} is stale: the data or the settings changed since. Run `sparkwide train`."
            )
        return bundle

    @property
    def workdir(self) -> Workdir:
        return Workdir.of(self.job.workdir)

    @property
    def refits(self) -> bool:
        """Whether the model will go on to learn its held-out rows once this training has ended."""
        return self.encoded.manifest.unfitted is not None

    @property
    def output(self) -> Location:
        return self.workdir.judged if self.refits else self.workdir.model

    @cached_property
    def layout(self) -> Layout:
        return lay_out(self.job, self.encoded.encoder, self.parent.manifest if self.parent else None)

    @cached_property
    def lineage(self) -> str:
        """A fingerprint of everything that shapes the model, except for how long it trains."""
        learning = {key: value for key, value in self.job.train.learning().items() if key not in ("epochs", "steps")}
        loss_weights = [label.loss_weight for label in self.job.every_label]
        return fingerprint(*self._settings, learning, feature_keys(self.job, self.encoded.encoder), loss_weights)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.lineage, self.total_steps)

    @cached_property
    def checkpoints(self) -> Checkpoints:
        earlier = self._former_fingerprints([None, *range(1, (self.job.train.epochs or _MAX_EPOCHS) + 1)])
        return Checkpoints(self.workdir.checkpoints, {self.lineage, *earlier}, self.job.train)

    def _former_fingerprints(self, epochs: Sequence[int | None]) -> set[str]:
        """Returns the fingerprints that an earlier release gave this run, with each of these numbers of epochs."""
        data, job = self.encoded.manifest, self.job
        return training_fingerprints(
            data.format_version,
            [(*self._settings, job.train.model_copy(update={"epochs": count}).learning()) for count in epochs],
            lambda: feature_keys(data.recipe.job, data.encoder) == feature_keys(job, data.encoder),
        )

    @property
    def _settings(self) -> tuple[Any, ...]:
        return self.encoded.manifest.fingerprint, self.job.model, self.job.optimizer

    @property
    def batch_size(self) -> int:
        rows = self.encoded.rows("train")
        return self.in_whole_lists(min(self.job.train.batch_size or batch_size_for(rows), rows))

    def in_whole_lists(self, rows: int) -> int:
        """Rounds a number of rows up to a multiple of the list size, so that a batch splits no ranking group."""
        return -(-rows // self.encoded.encoder.list_size) * self.encoded.encoder.list_size

    def table_optimizer(self, table: TableSpec) -> Chain:
        return table.chain(self.job.train, self.batch_size, self.steps_per_epoch)

    def layer_optimizer(self, settings: Optimizer) -> Chain:
        average_rate = self.job.train.average_rate(self.steps_per_epoch)
        return optimizer_of(settings, batch_size=self.batch_size, average_rate=average_rate)

    @property
    def steps_per_epoch(self) -> int:
        return -(-sum(self.encoded.places("train")) // self.batch_size)

    @property
    def total_steps(self) -> int:
        train = self.job.train
        if train.steps and not train.epochs:
            return train.steps
        epochs = train.epochs or (_MAX_EPOCHS if self.encoded.rows("valid") else _EPOCHS_WITHOUT_VALIDATION)
        return min(epochs * self.steps_per_epoch, train.steps or epochs * self.steps_per_epoch)


class Assignment(Record):
    """Everything that a worker process needs to know to do its part. All paths in it are absolute."""

    job: Job
    parent: str | None
    fingerprint: str
    fresh: bool = False
    """Whether to discard checkpoints that could be resumed."""
    pruning_losses: tuple[float, ...] | None = None
    """The loss that a trial of `tune` must reach by each validation, or else it stops early.

    A trial writes no bundle. Outside `tune`, this is None.
    """
    index: int = 0
    addresses: tuple[str, ...] = ()
    all_gpus: tuple[list[str], ...] = ()
    threads: int = 0
    started: float = 0

    @classmethod
    def of(cls, training: Training, fresh: bool = False) -> "Assignment":
        paths = {"workdir": str(training.workdir.root), "encoded": str(training.encoded.root)}
        features = tuple(
            block.model_copy(update={"pretrained": str(Location.of(block.pretrained))}) if block.pretrained else block
            for block in training.job.features
        )
        job = training.job.model_copy(update=paths | {"spark": {}, "features": features})
        parent = str(training.parent.root) if training.parent else None
        return cls(job=job, parent=parent, fingerprint=training.fingerprint, fresh=fresh, started=time.time())

    @property
    def gpus(self) -> list[str]:
        return self.all_gpus[self.index] if self.all_gpus else []

    def own_share(self, visible: Sequence[Gpu]) -> Sequence[Gpu]:
        """Returns those of the visible GPUs that this worker may use.

        If Spark started the workers and assigned no GPUs, the workers on one machine divide its GPUs among them.
        """
        if not self.all_gpus or self.gpus or not visible or self.job.train.gpus == 0:
            return visible
        hosts = [address.rpartition(":")[0] for address in self.addresses]
        before, sharing = (peers.count(hosts[self.index]) for peers in (hosts[: self.index], hosts))
        if not (each := len(visible) // sharing):
            raise JobError(
                f"{sharing} workers would share {len(visible)} GPU(s) on one machine. "
                "Lower train.workers, or set train.gpus = 0."
            )
        return visible[before * each : (before + 1) * each]

    def open(self) -> Training:
        parent = Bundle.open(Location(self.parent)) if self.parent else None
        training = Training(self.job, Encoded.open(Encoded.folder(self.job)), parent)
        if training.fingerprint != self.fingerprint:
            raise JobError(f"Another run has encoded into {self.job.workdir} meanwhile. Give each its own workdir.")
        return training


class TrainingReport(Record):
    """The summary of a finished training run, which is stored as train.json."""

    model_id: str
    workers: int
    replicas: int
    device: str
    gpus: list[list[str]]
    """The GPU addresses that Spark assigned to each worker."""
    rows_per_second: float
    """The training speed. It includes reading from disk, but not start-up, compiling, validation or checkpoints."""
    startup_seconds: float
    compile_seconds: float
    resumed_from_step: int
    init_from: str | None
    days: tuple[str, ...] = ()
    """The dates that the model has learned, its ancestors' included, in order."""
    steps: int
    kept_step: int
    stopped_early: bool
    batch_size: int
    table_bytes: list[int]
    """The memory that each worker's tables take."""
    peak_memory_bytes: list[int]
    """Each worker's peak memory before the export."""
    exchanged_bytes_per_step: int
    """The bytes that one replica sends to the others in a step."""
    epochs: tuple[Epoch, ...]
    validations: tuple[Validation, ...]
    losses: tuple[tuple[int, float], ...]
    parameters: dict[str, list[int]]
    """The shape of each table and of each layer's weights, by name."""
