"""A onehot feature's values, as Parquet sorted by their hashes: `key`, `id`, `value`, `first_run`, `last_run`."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import UNKNOWN_ID, FeatureSpec
from sparkwide.storage.location import Location

FOLDER = "vocabularies"
SCHEMA = pa.schema(
    {
        "key": pa.int64(),
        "id": pa.int32(),
        "value": pa.string(),
        "first_run": pa.int32(),
        "last_run": pa.int32(),
    }
)


def vocabulary_folder(root: Location, owner: FeatureSpec) -> Location:
    """`root` is encoded data or a bundle. A vocabulary with no values has no folder."""
    return root / FOLDER / f"feature={owner.stored}"


def read_vocabulary(root: Location, owner: FeatureSpec, columns: list[str], where: pc.Expression = None) -> pa.Table:
    if not owner.buckets:
        return SCHEMA.empty_table().select(columns)
    folder = vocabulary_folder(root, owner)
    return ds.dataset(folder.path, SCHEMA, filesystem=folder.filesystem).to_table(columns, where)


def values_of(root: Location, owner: FeatureSpec, ids: Iterable[int]) -> dict[int, str]:
    found = read_vocabulary(root, owner, ["id", "value"], pc.field("id").isin(pa.array(ids, pa.int32())))
    return dict(zip(found["id"].to_pylist(), found["value"].to_pylist(), strict=True))


@dataclass(frozen=True)
class Vocabulary:
    """Twelve bytes a value: the texts stay on disk."""

    keys: np.ndarray
    ids: np.ndarray

    def look_up(self, keys: np.ndarray) -> np.ndarray:
        if not len(self.keys):
            return np.full(len(keys), UNKNOWN_ID, np.int32)
        places = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.ids[places], UNKNOWN_ID)


def load_vocabularies(root: Location, encoder: Encoder) -> dict[str, Vocabulary]:
    tables = {owner.name: read_vocabulary(root, owner, ["key", "id"]) for owner in encoder.vocabularies}
    return {name: Vocabulary(table["key"].to_numpy(), table["id"].to_numpy()) for name, table in tables.items()}
