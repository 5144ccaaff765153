"""The trainers' input, prepared once: files of fixed-width records, which need no parsing or decoding."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv, parquet

from benchmarks.data import CATEGORICALS, CLICK_COLUMNS, COUNTS, LONGEST_HISTORY, recipe, remade

BUCKETS = 100_000
TABLE_ROWS = BUCKETS * len(CATEGORICALS)

Batch = dict[str, np.ndarray]

_CLICK = np.dtype([("label", "f4"), ("counts", "f4", len(COUNTS)), ("ids", "i4", len(CATEGORICALS))])
_HISTORY = np.dtype(
    [("label", "f4")]
    + [(name, "i4") for name in ("user", "item", "category", "length")]
    + [(name, "i4", LONGEST_HISTORY) for name in ("item_history", "category_history")]
)


@dataclass(frozen=True)
class Records:
    folder: Path
    layout: np.dtype
    batch_size: int

    def batches(self, split: str, steps: int | None = None) -> Iterator[Batch]:
        with self._path(split).open("rb") as file:
            for _ in range(self.steps(split, steps)):
                records = np.fromfile(file, self.layout, self.batch_size)
                yield {name: records[name].copy() for name in self.layout.names}

    def rows(self, split: str, steps: int | None = None) -> int:
        rows = self._path(split).stat().st_size // self.layout.itemsize
        return min(rows, steps * self.batch_size) if steps else rows

    def steps(self, split: str, steps: int | None = None) -> int:
        return -(-self.rows(split, steps) // self.batch_size)

    def labels(self, split: str) -> np.ndarray:
        return np.fromfile(self._path(split), self.layout)["label"]

    def _path(self, split: str) -> Path:
        return self.folder / f"{split}.bin"

    def _fill(self, data: Path, read: Callable[[Path], Batch]) -> "Records":
        if (source := recipe(data)) is None:
            raise SystemExit(f"{data} is not a complete folder from benchmarks.data.")
        if recipe(self.folder) == source:
            return self
        with remade(self.folder, source):
            for split in ("train", "valid", "test"):
                with self._path(split).open("wb") as file:
                    for path in sorted(data.glob(f"{split}/part-*")) or [data / f"{split}.tsv"]:
                        columns = read(path)
                        records = np.empty(len(columns["label"]), self.layout)
                        for name in self.layout.names:
                            records[name] = columns[name]
                        records.tofile(file)
        return self


def clicks(data: Path, work: Path) -> Records:
    """Counts are standardised signed log1p, 0 if missing. Ids are rows of one table of TABLE_ROWS."""
    moments: list[np.ndarray] = []  # of the first training file

    def read(path: Path) -> Batch:
        table = csv.read_csv(
            path,
            csv.ReadOptions(column_names=CLICK_COLUMNS),
            csv.ParseOptions(delimiter="\t"),
            csv.ConvertOptions(column_types=dict.fromkeys(CATEGORICALS, pa.string())),
        )
        counts = np.column_stack([table[name].to_numpy() for name in COUNTS])
        counts = np.sign(counts) * np.log1p(np.abs(counts))
        if not moments:
            moments.extend([np.nanmean(counts, axis=0), np.nanstd(counts, axis=0)])
        mean, deviation = moments
        buckets = np.column_stack([_buckets(table[name]) for name in CATEGORICALS])
        return {
            "label": table["label"].to_numpy(),
            "counts": np.nan_to_num((counts - mean) / deviation),
            "ids": buckets + np.arange(0, TABLE_ROWS, BUCKETS),
        }

    return Records(work / data.name, _CLICK, batch_size=4096)._fill(data, read)


def histories(data: Path, work: Path) -> Records:
    """Histories are padded with zeros after their `length`."""

    def read(path: Path) -> Batch:
        table = parquet.read_table(path)
        columns = {name: table[name].to_numpy() for name in ("label", "user", "item", "category")}
        columns["length"] = compute.list_value_length(table["item_history"]).to_numpy()
        present = np.arange(LONGEST_HISTORY) < columns["length"][:, None]
        for name in ("item_history", "category_history"):
            columns[name] = np.zeros(present.shape, np.int32)
            columns[name][present] = compute.list_flatten(table[name]).to_numpy()
        return columns

    return Records(work / data.name, _HISTORY, batch_size=1024)._fill(data, read)


def _buckets(hexadecimal: pa.ChunkedArray) -> np.ndarray:
    """The values are hashes already. A missing one is empty text, and lands in bucket 0."""
    digits = compute.utf8_lpad(hexadecimal, width=8, padding="0")
    return compute.binary_join_element_wise("0x", digits, "").cast(pa.int64()).to_numpy() % BUCKETS
