"""The bundle: all that scoring and a warm start need.

manifest.json    the encoder, the tables' layout, the model's settings, and a summary of its data
vocabularies/    Parquet
saved_model/     the network; its assets are the tables' weights, as plain .npy
state/           the optimizers' state, and the layers' weights
"""

from dataclasses import dataclass
from typing import Any

from pydantic import ConfigDict

from sparkwide.dataset.encoded import Summary
from sparkwide.encodings.encoder import Encoder
from sparkwide.errors import DataError, JobError
from sparkwide.models.layout import Layout, TableSpec
from sparkwide.storage.arrays import StoredArray
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Manifest, Record
from sparkwide.storage.migrations.model import bundle_from_1
from sparkwide.storage.pointer import Pointer

SAVED_MODEL, LAYERS = "saved_model", "layers.npz"


class ModelRecord(Record):
    """The keys of `[model]` as they were in training. Scoring needs none of them, so unknown ones do no harm."""

    model_config = ConfigDict(extra="allow")

    type: str
    embedding_dim: int
    hidden: tuple[int, ...]
    towers: int
    join: str


class BundleManifest(Manifest):
    MIGRATIONS = (bundle_from_1,)

    model_id: str
    fingerprint: str
    encoded: str
    """The fingerprint of the encoded data that it was trained on."""
    parent: str | None
    steps: int
    """Including those of the models before it."""
    encoder: Encoder
    layout: Layout
    model: ModelRecord
    optimizer: dict[str, dict[str, Any]]
    """The keys of `[optimizer]`, by part."""
    data: Summary
    sizes: dict[str, int]
    """Of each file, in bytes."""


@dataclass(frozen=True)
class Bundle:
    root: Location
    manifest: BundleManifest

    @classmethod
    def find(cls, root: Location, before: str | None = None) -> "Bundle | None":
        """Follows a live pointer."""
        folder = Pointer.follow(root, before)
        manifest = folder and BundleManifest.find(folder)
        return cls(folder, manifest) if folder and manifest else None

    @classmethod
    def open(cls, root: Location) -> "Bundle":
        if (bundle := cls.find(root)) is None:
            raise JobError(f"There is no model in {root}. Check the path, or run `sparkwide train` first.")
        return bundle

    @property
    def model_id(self) -> str:
        return self.manifest.model_id

    @property
    def encoder(self) -> Encoder:
        return self.manifest.encoder

    def array(self, table: TableSpec, part: str) -> StoredArray:
        return StoredArray([table_file(self.root, table, part)], table.dim)

    @property
    def layers(self) -> Location:
        return layers_file(self.root)

    def verify(self) -> None:
        found = file_sizes(self.root)
        for name, size in self.manifest.sizes.items():
            if found.get(name) != size:
                how = "has changed" if name in found else "is missing"
                raise DataError(f"The model's file {self.root / name} {how}. Restore it, or train with --force.")


def table_file(root: Location, table: TableSpec, part: str) -> Location:
    folder = root / SAVED_MODEL / "assets" if part == "weights" else root / "state"
    return folder / f"{table.name}.{part}.npy"


def layers_file(root: Location) -> Location:
    return root / "state" / LAYERS


def file_sizes(root: Location) -> dict[str, int]:
    """Of the files that scoring needs."""
    sizes = {file.location.relative_to(root): file.size for file in root.files()}
    return {name: size for name, size in sizes.items() if not name.startswith("state/") and "/." not in name}
