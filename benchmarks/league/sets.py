"""Finds the league's data sets, and makes those in which positives are rare.

A set is a folder with train.parquet, valid.parquet and test.parquet, each with the column `label`.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

SPLITS = ("train", "valid", "test")
RARE = ("criteo", "likes")
_POSITIVES = 200


@dataclass(frozen=True)
class DataSet:
    folder: Path
    positive_weight: float = 1.0
    """The weight of a positive test row. Weighing the positives is less noisy than thinning them as in training."""

    @property
    def name(self) -> str:
        return self.folder.name

    def path(self, split: str) -> str:
        return str(self.folder / f"{split}.parquet")

    def read(self, split: str) -> pd.DataFrame:
        return pd.read_parquet(self.path(split))

    def loss(self, split: str, predictions: np.ndarray) -> float:
        """Returns the log loss of predictions for a split, or their RMSE if the label is a number."""
        labels = self.read(split)["label"].to_numpy(float)
        if len(np.unique(labels)) > 2:
            return float(root_mean_squared_error(labels, predictions))
        weights = np.where(labels, self.positive_weight if split == "test" else 1, 1)
        return float(log_loss(labels, predictions, sample_weight=weights))


def thinned(data: Path, name: str, seed: int, folder: Path) -> DataSet:
    """Writes a set whose training rows keep about 200 of their positives, and whose validation rows the same share."""
    splits = _likes(data) if name == "likes" else {x: DataSet(data / "league" / name).read(x) for x in SPLITS}
    result = DataSet(folder / f"rare-{name}-{seed}", _POSITIVES / splits["train"]["label"].sum())
    result.folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    for split, rows in splits.items():
        is_kept = (rows["label"] == 0) | (random.random(len(rows)) < result.positive_weight) | (split == "test")
        rows[is_kept].to_parquet(result.path(split), index=False)
    return result


def _likes(data: Path) -> dict[str, pd.DataFrame]:
    """Returns KuaiRand's views with the columns and the dates of the league's set, labelled by a like."""
    views = pd.read_parquet(data / "kuairand/views.parquet").rename(columns={"is_like": "label"})
    types = DataSet(data / "league/kuairand").read("test").dtypes
    rows = views[list(types.index)].astype({name: str for name in types.index if types[name] in (object, "string")})
    places = np.searchsorted([20220504, 20220506], views["date"], "right")
    return {split: rows[places == place] for place, split in enumerate(SPLITS)}
