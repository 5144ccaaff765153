"""Our own jobs on the benchmark's data, with the peers' sizes."""

from pathlib import Path
from typing import Any

from benchmarks.data import CLICK_COLUMNS, LONGEST_HISTORY
from benchmarks.peers.prepared import BUCKETS
from benchmarks.peers.protocol import EMBEDDING_DIM, HIDDEN

PLAIN_TRAINING = {"validations": 1, "average": 0, "absence_decay": 0}
"""The peers neither average their weights nor validate within an epoch, so neither do we."""


def clicks(data: Path, workdir: Path, buckets: int = BUCKETS) -> dict[str, Any]:
    return {
        "workdir": str(workdir),
        "input": {"path": str(data / "train"), "columns": CLICK_COLUMNS, "keys": ["label"]},
        "label": {"column": "label"},
        "split": {"by": "files", "valid": str(data / "valid.tsv"), "test": str(data / "test.tsv")},
        "features": [
            {"columns": ["I*"], "encoding": "numeric", "transform": "log"},
            {"columns": ["C*"], "buckets": buckets},
        ],
        "model": {"type": "wide_deep", "embedding_dim": EMBEDDING_DIM, "hidden": HIDDEN, "number_dim": 0},
        "optimizer": {"layers": {"type": "adam"}},
        "train": PLAIN_TRAINING | {"epochs": 1, "batch_size": 4096},
    }


def histories(data: Path, workdir: Path) -> dict[str, Any]:
    sizes = {"user": 192_403, "item": 63_001, "category": 801}
    singles = [{"columns": [name], "encoding": "ids", "buckets": size} for name, size in sizes.items()]
    bags = [
        {"columns": [f"{name}_history"], "encoding": "ids", "share": name, "max_length": LONGEST_HISTORY}
        for name in ("item", "category")
    ]
    return {
        "workdir": str(workdir),
        "input": {"path": str(data / "train")},
        "label": {"column": "label"},
        "split": {"by": "files", "valid": str(data / "valid"), "test": str(data / "test")},
        "features": singles + bags,
        "model": {"type": "din", "embedding_dim": 18, "hidden": [200, 80], "activation": "dice"},
        "optimizer": {"layers": {"type": "adam", "learning_rate": 0.01}},
        "train": PLAIN_TRAINING | {"epochs": 1, "batch_size": 1024},
    }


def plain(file: Path, workdir: Path, **feature: Any) -> dict[str, Any]:
    """One block of features, and every default."""
    return {"workdir": str(workdir), "input": {"path": str(file)}, "label": {"column": "label"}, "features": [feature]}
