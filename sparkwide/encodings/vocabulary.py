"""Stores and looks up vocabularies, and the labels' sums by value that target statistics use.

Each feature has a folder of Parquet files, sorted by the values' hashes, which are called keys.
"""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sparkwide.core.ids import KeyIndex
from sparkwide.errors import DataError
from sparkwide.storage.location import Location

MISSING_ID, UNKNOWN_ID, FIRST_KNOWN_ID = 0, 1, 2
FOLDER = "vocabularies"
SCHEMA = pa.schema(
    {"key": pa.int64(), "id": pa.int32(), "value": pa.string(), "first_run": pa.int32(), "last_run": pa.int32()}
)
_MANY_KEYS = 256  # For fewer keys than this, a binary search spares the memory of a hash table.
_ROWS_A_GROUP = 1 << 16  # A task that wants a range of keys skips the other row groups.
SUMS = pa.schema({"key": pa.int64(), "sums": pa.list_(pa.float64())})


def folder_of(root: Location, stored: str) -> Location:
    """Returns a feature's folder under `root`, which is encoded data or a bundle.

    A vocabulary with no values has no folder.
    """
    return root / FOLDER / f"feature={stored}"


def write_vocabulary(folder: Location, entries: pa.Table) -> int:
    """Writes `entries`, which must be sorted by key. Returns the number of value ids up to the highest one in use."""
    with (folder / "part-00000.parquet").create() as file:
        table, recurring = entries.select(SCHEMA.names).cast(SCHEMA), ["first_run", "last_run"]
        pq.write_table(table, file, _ROWS_A_GROUP, use_dictionary=recurring)
    return int(pc.max(entries["id"]).as_py() or UNKNOWN_ID) - UNKNOWN_ID


class Vocabularies:
    """Holds an encoder's vocabularies by feature name. The first look-up loads them all, at twelve bytes a value."""

    def __init__(self, folders: Mapping[str, Location], sums: Mapping[str, Location] = {}) -> None:
        self._folders, self._sums = folders, sums
        self._indexes: dict[str, KeyIndex] = {}

    @cached_property
    def _loaded(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Each feature's keys, and the id or the sums of each key. An extra entry at the end serves unknown keys."""
        loaded = {name: read_sums(_read(folder, SUMS)) for name, folder in self._sums.items()}
        for name in self._folders:
            keys, ids = (column.to_numpy() for column in self.read(name, ["key", "id"]).columns)
            loaded[name] = keys, np.append(ids, np.int32(UNKNOWN_ID))
        return loaded

    def entries(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        return self._loaded.get(name) or (np.empty(0, np.int64), np.array([UNKNOWN_ID], np.int32))

    def look_up(self, name: str, keys: np.ndarray) -> np.ndarray:
        """Returns the id of each key, or its sums if the feature uses target statistics."""
        known, entries = self.entries(name)
        if len(keys) < _MANY_KEYS:
            return entries.take(places_among(known, keys), axis=0)
        if name not in self._indexes:
            self._indexes[name] = KeyIndex(known, None if name in self._sums else entries[:-1])
        if name in self._sums:
            return entries.take(self._indexes[name].find(keys, len(known)), axis=0)
        return self._indexes[name].find(keys, UNKNOWN_ID)

    def values_of(self, name: str, ids: Collection[int]) -> dict[int, str]:
        """Returns the value of each of these ids. A private feature stores no values, so its result is empty."""
        found = self.read(name, ["id", "value"], pc.field("id").isin(pa.array(ids, pa.int32()))).drop_null()
        return dict(zip(found["id"].to_pylist(), found["value"].to_pylist(), strict=True))

    def read(self, name: str, columns: list[str], where: pc.Expression = None) -> pa.Table:
        if (folder := self._folders.get(name)) is None:
            return SCHEMA.empty_table().select(columns)
        return _read(folder, SCHEMA, columns=columns, filters=where)


def places_among(known: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Returns each key's index in the sorted array `known`, or `len(known)` for a key that is not in it."""
    places = np.searchsorted(known, keys)
    return np.where(known.take(places, mode="clip") == keys, places, len(known)) if len(known) else places


def read_sums(table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Returns the keys and their sums. The sums end with an extra row of zeros for unknown keys."""
    sums = table["sums"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    return table["key"].to_numpy(), np.pad(sums, [(0, 1), (0, 0)])


def _read(folder: Location, schema: pa.Schema, **options: Any) -> pa.Table:
    try:
        return pq.read_table(folder.path, filesystem=folder.filesystem, schema=schema, partitioning=None, **options)
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"The vocabulary in {folder} cannot be read ({error}). Restore it.") from None
