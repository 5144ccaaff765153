"""Opens and verifies a bundle, the folder that holds all that scoring and a warm start need of a trained model.

manifest.json    the encoder, the tables' layout, the model's settings, and a summary of its data
vocabularies/    the features' vocabularies, as Parquet
timelines/       the newest side rows and events, for joins, aggregates and histories
catalogue/       for retrieval, the items with their vectors
saved_model/     the network; its assets are the tables' weights, as plain .npy
network.onnx     the same network, which takes the tables as inputs; absent if it cannot be converted
state/           the optimizers' state, and the layers' weights
"""

from dataclasses import dataclass
from typing import Any

from pydantic import ConfigDict, Field

from sparkwide.dataset.encoded import Summary
from sparkwide.encodings.encoder import Encoder
from sparkwide.errors import DataError, JobError
from sparkwide.models.layout import Layout, TableSpec
from sparkwide.storage.arrays import StoredArray
from sparkwide.storage.checksums import damage_once
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Manifest, Record
from sparkwide.storage.migrations.model import bundle_from_1, bundle_from_2
from sparkwide.storage.pointer import Pointer
from sparkwide.storage.workdir import Workdir

SAVED_MODEL, NETWORK, STATE, LAYERS = "saved_model", "network.onnx", "state", "layers.npz"


class ModelRecord(Record):
    """The keys of `[model]` as they were in training. Scoring needs none of them, so unknown ones do no harm."""

    model_config = ConfigDict(extra="allow")

    type: str
    embedding_dim: int
    hidden: tuple[int, ...]
    towers: int
    join: str


class BundleManifest(Manifest):
    MIGRATIONS = (bundle_from_1, bundle_from_2)

    model_id: str
    fingerprint: str
    encoded: str
    """The fingerprint of the encoded data that the model was trained on."""
    parent: str | None
    judged: str | None = None
    """The id that the model had when it was judged, if it went on to learn its held-out rows."""
    steps: int
    """The number of training steps, including those of the models that this one continues."""
    encoder: Encoder
    layout: Layout
    model: ModelRecord
    optimizer: dict[str, dict[str, Any]]
    """The keys of `[optimizer]`, by part."""
    train: dict[str, Any] = Field(default_factory=dict)
    """Those keys of `[train]` that shaped the model."""
    feature_keys: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Each feature's settings that concern the model."""
    data: Summary
    sizes: dict[str, int]
    """The size of each file in bytes."""
    checksums: dict[str, str]
    """The checksum of each file, if its writer kept any."""

    @property
    def scoring_files(self) -> list[str]:
        return [name for name in self.sizes if not name.startswith(f"{STATE}/")]


@dataclass(frozen=True)
class Bundle:
    root: Location
    manifest: BundleManifest

    @classmethod
    def find(cls, root: Location, before: str | None = None) -> "Bundle | None":
        """Returns the bundle at `root`, or None if there is none. If `root` has a live pointer, it is followed."""
        folder = Pointer.follow(root, before)
        manifest = folder and BundleManifest.find(folder)
        return cls(folder, manifest) if folder and manifest else None

    @classmethod
    def open(cls, root: Location) -> "Bundle":
        if (bundle := cls.find(root)) is None:
            if ((inside := Workdir(root).model) / BundleManifest.FILE).exists():
                raise JobError(f"{root} is a workdir. Give the folder of its model, which is {inside}.")
            raise JobError(f"There is no model in {root}. Check the path, or run `sparkwide train` first.")
        return bundle

    @property
    def model_id(self) -> str:
        return self.manifest.model_id

    @property
    def encoder(self) -> Encoder:
        return self.manifest.encoder

    def as_judged(self, workdir: Workdir) -> "Bundle":
        """Returns the model as it was before it learned the workdir's held-out rows. Most models never do."""
        if not self.manifest.judged:
            return self
        if (judged := Bundle.find(workdir.judged)) and judged.model_id == self.manifest.judged:
            return judged
        raise JobError(
            f"Model {self.model_id} has learned its held-out rows, and {workdir.judged} is gone. Train again."
        )

    def array(self, table: TableSpec, part: str) -> StoredArray:
        return StoredArray([table_file(self.root, table, part)], table.dim)

    @property
    def layers(self) -> Location:
        return layers_file(self.root)

    def verify(self, whole: bool = False) -> None:
        """Raises `DataError` if a file that scoring needs is damaged or, with `whole`, if any file is.

        Without `whole`, only the sizes of a remote bundle's files are checked, since each host reads its own copy.
        """
        manifest, sizes = self.manifest, file_sizes(self.root)
        names = list(manifest.sizes) if whole else manifest.scoring_files
        if name := next((name for name in names if sizes.get(name) != manifest.sizes[name]), None):
            how: str | None = f"{self.root / name} {'has changed' if name in sizes else 'is missing'}"
        else:
            read = names if manifest.checksums and (whole or self.root.is_local) else []
            how = damage_once(self.root, {name: manifest.checksums[name] for name in read})
        if how:
            raise DataError(f"The model's file {how}. Restore it, or train again.")


def table_file(root: Location, table: TableSpec, part: str) -> Location:
    folder = root / SAVED_MODEL / "assets" if part == "weights" else root / STATE
    return folder / f"{table.name}.{part}.npy"


def layers_file(root: Location) -> Location:
    return root / STATE / LAYERS


def file_sizes(root: Location) -> dict[str, int]:
    files = [file for file in root.files() if not file.location.name.startswith(".")]
    return {file.location.relative_to(root): file.size for file in files}
