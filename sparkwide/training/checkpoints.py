"""Checkpoints: a file for each part of each table's shard, the layers, and where training stood."""

from dataclasses import dataclass

from sparkwide.models.bundle import LAYERS
from sparkwide.models.layout import TableSpec
from sparkwide.storage.arrays import StoredArray
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Manifest, Record


class Validation(Record):
    step: int
    loss: float
    auc: float | None = None


class Epoch(Record):
    rows: int
    loss: float
    valid_loss: float | None = None
    valid_auc: float | None = None


class TrainState(Record):
    """Where training stands. Rows and randomness follow from the seed and the step, so this is all of it."""

    step: int = 0
    epoch_rows: int = 0
    epoch_loss: float = 0.0
    epoch_weight: float = 0.0
    rate_scale: float = 1.0
    best: Validation | None = None
    validations_without_gain: int = 0
    finished: bool = False
    epochs: tuple[Epoch, ...] = ()
    validations: tuple[Validation, ...] = ()
    losses: tuple[tuple[int, float], ...] = ()
    """(step, mean loss since the point before), thinned as it grows."""


class CheckpointManifest(Manifest):
    fingerprint: str
    shards: int
    position: TrainState


@dataclass(frozen=True)
class Checkpoint:
    root: Location
    manifest: CheckpointManifest

    def array(self, table: TableSpec, part: str) -> StoredArray:
        count = self.manifest.shards
        return StoredArray([shard_file(self.root, table, part, shard) for shard in range(count)], table.dim)

    @property
    def layers(self) -> Location:
        return self.root / LAYERS


def shard_file(root: Location, table: TableSpec, part: str, shard: int) -> Location:
    return root / f"{table.name}.{part}.{shard}.npy"


@dataclass(frozen=True)
class Checkpoints:
    """Those of one training, told from any other's by its fingerprint."""

    root: Location
    fingerprint: str
    also: frozenset[str] = frozenset()
    """What version 1 would have called this training."""

    def folder(self, step: int) -> Location:
        return self.root / f"step-{step:09d}"

    def _folders(self) -> list[Location]:
        return [folder for folder in self.root.children() if folder.name.startswith("step-")]

    def whole(self) -> dict[int, Checkpoint]:
        manifests = {folder: CheckpointManifest.find(folder) for folder in self._folders()}
        return {
            manifest.position.step: Checkpoint(folder, manifest)
            for folder, manifest in manifests.items()
            if manifest and manifest.fingerprint in {self.fingerprint, *self.also}
        }

    def latest(self) -> Checkpoint | None:
        whole = self.whole()
        return whole[max(whole)] if whole else None

    def keep_only(self, steps: set[int]) -> int:
        """Returns how many whole checkpoints went."""
        removed = 0
        for folder in set(self._folders()) - set(map(self.folder, steps)):
            removed += (folder / CheckpointManifest.FILE).exists()
            (folder / CheckpointManifest.FILE).delete()  # first, so that what a kill leaves does not count
            folder.delete()
        return removed
