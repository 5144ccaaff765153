"""Data sets made from a seed, with a planted model so that AUC tells whether a trainer learned.

Rows are independent and in random order. They are made a file at a time, so memory does not grow with
their number, and the held-out rows are the same whatever the size of the training split.
"""

import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

HELD_OUT_ROWS = 100_000
_FILE_ROWS = 250_000
_FEWEST_FILES = 4

COUNTS = [f"I{number}" for number in range(1, 14)]
CATEGORICALS = [f"C{number}" for number in range(1, 27)]
CLICK_COLUMNS = ["label", *COUNTS, *CATEGORICALS]

# Those of Criteo's display advertising challenge.
_CARDINALITIES = (
    1460, 583, 10_131_227, 2_202_608, 305, 24, 12_517, 633, 3, 93_145, 5683, 8_351_593, 3194,
    27, 14_992, 5_461_306, 10, 5652, 2173, 4, 7_046_547, 18, 15, 286_181, 105, 142_572,
)  # fmt: skip
_MISSING_COUNTS = (0.45, 0, 0.21, 0.22, 0.03, 0.22, 0.04, 0, 0.04, 0.45, 0.04, 0.77, 0.22)
_MISSING_CATEGORICALS = {"C3": 0.03, "C6": 0.12, "C12": 0.03, "C19": 0.44, "C22": 0.76, "C25": 0.44}
_INTERACTIONS = (("C6", "C14"), ("C17", "C23"), ("C2", "C20"), ("C5", "C9"))

USERS, ITEMS, CATEGORIES = 192_403, 63_001, 801
LONGEST_HISTORY = 50


def write_clicks(folder: Path, rows: int, seed: int) -> None:
    """Criteo-shaped, headerless TSV: `rows` rows in train/*.tsv, then valid.tsv and test.tsv."""
    options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")

    def write(split: str, part: int, size: int, random: np.random.Generator) -> None:
        path = folder / (f"train/part-{part:05}.tsv" if split == "train" else f"{split}.tsv")
        path.parent.mkdir(exist_ok=True)
        csv.write_csv(_clicks(size, seed, random), path, options)

    _write_parts(folder, rows, seed, write)


def write_days(folder: Path, dates: Sequence[str], rows: int, seed: int) -> None:
    """Criteo-shaped Parquet: `rows` rows in a folder for each date."""
    for number, date in enumerate(dates):
        if not (file := folder / date / "part.parquet").exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            parquet.write_table(_clicks(rows, seed, np.random.default_rng([seed, number])), file)


def write_histories(folder: Path, rows: int, seed: int) -> None:
    """DIN-shaped Parquet: `rows` rows in train/, then valid/ and test/."""

    def write(split: str, part: int, size: int, random: np.random.Generator) -> None:
        (folder / split).mkdir(exist_ok=True)
        parquet.write_table(_histories(size, seed, random), folder / split / f"part-{part:05}.parquet")

    _write_parts(folder, rows, seed, write)


def clicks_as_parquet(folder: Path) -> dict[str, Path]:
    """By split, a folder with the rows that `write_clicks` wrote as text."""
    reading, parsing = csv.ReadOptions(column_names=CLICK_COLUMNS), csv.ParseOptions(delimiter="\t")
    types = csv.ConvertOptions(column_types=dict.fromkeys(CATEGORICALS, pa.string()), strings_can_be_null=True)
    folders = {split: folder / "parquet" / split for split in ("train", "valid", "test")}
    for split, target in folders.items():
        target.mkdir(parents=True, exist_ok=True)
        for text in folder.glob("train/*.tsv" if split == "train" else f"{split}.tsv"):
            if not (file := target / f"{text.stem}.parquet").exists():
                parquet.write_table(csv.read_csv(text, reading, parsing, types), file)
    return folders


def write_columns(file: Path, columns: int, seed: int) -> None:
    """2,000 rows of many categories."""
    random = np.random.default_rng(seed)
    values = {f"c{number}": random.integers(50, size=2000).astype(str) for number in range(columns)}
    parquet.write_table(pa.table(values | {"label": random.random(2000) < 0.5}), file)


def write_bags(file: Path, long: int, seed: int) -> None:
    """60,000 bags of 3 items, of which three have `long` instead."""
    random, lengths = np.random.default_rng(seed), np.full(60_000, 3)
    lengths[::20_000] = long
    bags = pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), random.integers(10_000, size=lengths.sum()))
    parquet.write_table(pa.table({"items": bags, "label": random.random(len(bags)) < 0.5}), file)


def recipe(folder: Path) -> dict[str, int] | None:
    """What a complete folder was made from, or None if it is not complete."""
    marker = folder / "_recipe.json"
    return json.loads(marker.read_text()) if marker.exists() else None


@contextmanager
def remade(folder: Path, made_from: dict[str, int] | None) -> Iterator[None]:
    """Clears a folder's splits, and marks it as complete once the block has written them again."""
    folder.mkdir(parents=True, exist_ok=True)
    marker = folder / "_recipe.json"
    marker.unlink(missing_ok=True)
    shutil.rmtree(folder / "train", ignore_errors=True)
    yield
    marker.write_text(json.dumps(made_from))


def _write_parts(
    folder: Path, rows: int, seed: int, write: Callable[[str, int, int, np.random.Generator], None]
) -> None:
    wanted = {"rows": rows, "seed": seed}
    if recipe(folder) == wanted:
        return
    files = max(_FEWEST_FILES, -(-rows // _FILE_ROWS))
    bounds = [rows * part // files for part in range(files + 1)]
    parts = [("valid", 0, HELD_OUT_ROWS), ("test", 0, HELD_OUT_ROWS)]
    parts += [("train", part, stop - start) for part, (start, stop) in enumerate(pairwise(bounds))]
    with remade(folder, wanted):
        for stream, (split, part, size) in enumerate(parts, start=1):
            write(split, part, size, np.random.default_rng([seed, stream]))


def _clicks(rows: int, seed: int, random: np.random.Generator) -> pa.Table:
    planted = np.random.default_rng(seed)
    columns, traits = {}, {}
    logit = np.zeros(rows)

    for name, missing_share in zip(COUNTS, _MISSING_COUNTS, strict=True):
        level, missing = random.standard_normal(rows), random.random(rows) < missing_share
        counts = np.exp(planted.uniform(1, 4) + planted.uniform(1, 2) * level).astype(np.int64)
        columns[name] = pa.array(counts, mask=missing)
        logit += planted.choice([-0.2, 0.2]) * level * ~missing

    for name, cardinality in zip(CATEGORICALS, _CARDINALITIES, strict=True):
        missing = random.random(rows) < _MISSING_CATEGORICALS.get(name, 0)
        codes = _scramble(_zipf(random, cardinality, rows), planted)
        columns[name] = _hexadecimal(codes, missing)
        logit += 0.22 * _effect(codes, planted) * ~missing
        traits[name] = _effect(codes, planted) * ~missing

    logit += sum(0.3 * traits[left] * traits[right] for left, right in _INTERACTIONS)
    return pa.table({"label": _labels(logit - logit.mean() - 1.47, random), **columns})


def _histories(rows: int, seed: int, random: np.random.Generator) -> pa.Table:
    """A user browses three categories, and is likelier to take an item from one in the history."""
    planted = np.random.default_rng(seed)
    user = random.integers(USERS, size=rows)
    interests = _zipf(planted, CATEGORIES, 3 * USERS).reshape(USERS, 3)

    def browse(users: np.ndarray, loyalty: float) -> tuple[np.ndarray, np.ndarray]:
        size = len(users)
        own = interests[users, random.integers(3, size=size)]
        category = np.where(random.random(size) < loyalty, own, _zipf(random, CATEGORIES, size))
        item = category + CATEGORIES * _zipf(random, -(-ITEMS // CATEGORIES), size)
        return np.where(item < ITEMS, item, category), category

    lengths = np.minimum(random.geometric(1 / 20, rows), LONGEST_HISTORY)
    offsets = np.append(0, np.cumsum(lengths))
    item, category = browse(user, loyalty=0.4)
    past_items, past_categories = browse(np.repeat(user, lengths), loyalty=0.9)
    familiar = np.logical_or.reduceat(past_categories == np.repeat(category, lengths), offsets[:-1])
    logit = 2.2 * familiar + 0.5 * _effect(item, planted) + 0.4 * _effect(category, planted)
    logit += 0.2 * _effect(user, planted)
    return pa.table(
        {
            "label": _labels(logit - logit.mean(), random),
            "user": user,
            "item": item,
            "category": category,
            "item_history": pa.ListArray.from_arrays(offsets, past_items),
            "category_history": pa.ListArray.from_arrays(offsets, past_categories),
        }
    )


def _zipf(random: np.random.Generator, cardinality: int, size: int, exponent: float = 1.1) -> np.ndarray:
    """Ranks from 0, by inverting the distribution of a truncated power law."""
    power = 1 - exponent
    ranks = (1 + random.random(size) * ((cardinality + 1) ** power - 1)) ** (1 / power)
    return np.minimum(ranks.astype(np.int64), cardinality) - 1


def _scramble(values: np.ndarray, planted: np.random.Generator) -> np.ndarray:
    """A random permutation of the 32-bit numbers."""
    mixed = values.astype(np.uint32) + planted.integers(1 << 32, dtype=np.uint32)
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):
        mixed = (mixed ^ mixed >> 16) * np.uint32(multiplier)
    return mixed ^ mixed >> 16


def _effect(values: np.ndarray, planted: np.random.Generator) -> np.ndarray:
    """A number for each distinct value, of mean 0 and variance 1, with no table to hold."""
    return (_scramble(values, planted) / 2**32 - 0.5) * np.sqrt(12)


def _hexadecimal(codes: np.ndarray, missing: np.ndarray) -> pa.Array:
    digits = np.frombuffer(codes.tobytes().hex().encode(), "S8")
    return pa.array(digits, pa.binary(8), mask=missing).cast(pa.string())


def _labels(logit: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return (random.logistic(size=len(logit)) < logit).astype(np.int32)
