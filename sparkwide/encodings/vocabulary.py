"""Vocabularies: for each, a folder of Parquet sorted by the values' hashes."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sparkwide.errors import DataError
from sparkwide.storage.location import Location

MISSING_ID, UNKNOWN_ID, FIRST_KNOWN_ID = 0, 1, 2
FOLDER = "vocabularies"
SCHEMA = pa.schema(
    {"key": pa.int64(), "id": pa.int32(), "value": pa.string(), "first_run": pa.int32(), "last_run": pa.int32()}
)


def folder_of(root: Location, stored: str) -> Location:
    """`root` is encoded data or a bundle. A vocabulary with no values has no folder."""
    return root / FOLDER / f"feature={stored}"


def write_vocabulary(folder: Location, entries: Iterable[pa.RecordBatch]) -> int:
    """`entries` are in the order of their keys. Gives the number of ids up to the last."""
    last = UNKNOWN_ID
    with (folder / "part-00000.parquet").create() as file, pq.ParquetWriter(file, SCHEMA) as writer:
        for batch in entries:
            writer.write_batch(batch.select(SCHEMA.names).cast(SCHEMA))
            last = max(last, pc.max(batch["id"]).as_py())
    return last - UNKNOWN_ID


class Vocabularies:
    """An encoder's, by the names of their features. A look-up loads them all, at twelve bytes a value."""

    def __init__(self, folders: Mapping[str, Location]) -> None:
        self._folders = folders

    @cached_property
    def _loaded(self) -> dict[str, list[np.ndarray]]:
        return {name: [x.to_numpy() for x in self.read(name, ["key", "id"]).columns] for name in self._folders}

    def look_up(self, name: str, keys: np.ndarray) -> np.ndarray:
        known, ids = self._loaded.get(name) or np.empty((2, 0))
        if not len(known):
            return np.full(len(keys), UNKNOWN_ID)
        places = np.minimum(np.searchsorted(known, keys), len(known) - 1)
        return np.where(known[places] == keys, ids[places], UNKNOWN_ID)

    def values_of(self, name: str, ids: Collection[int]) -> dict[int, str]:
        found = self.read(name, ["id", "value"], pc.field("id").isin(pa.array(ids, pa.int32())))
        return dict(zip(found["id"].to_pylist(), found["value"].to_pylist(), strict=True))

    def read(self, name: str, columns: list[str], where: pc.Expression = None) -> pa.Table:
        if (folder := self._folders.get(name)) is None:
            return SCHEMA.empty_table().select(columns)
        try:
            options = {"filesystem": folder.filesystem, "schema": SCHEMA, "filters": where, "partitioning": None}
            return pq.read_table(folder.path, columns=columns, **options)
        except (OSError, pa.ArrowException) as error:
            raise DataError(f"The vocabulary in {folder} cannot be read ({error}). Restore it.") from None
