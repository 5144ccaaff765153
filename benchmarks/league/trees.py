"""Measures CatBoost on a set. It takes long, so its figures are kept in catboost.json."""

import json
import time
from pathlib import Path

import pandas as pd

from benchmarks.league.sets import DataSet

_STORED = Path(__file__).with_name("catboost.json")


def catboost_figures(data: DataSet, *, again: bool = False) -> dict[str, float]:
    """Returns CatBoost's losses and processor seconds, which are measured and stored if they are not stored yet."""
    if again or data.name not in json.loads(_STORED.read_text())["sets"]:
        figures, stored = _measured(data), json.loads(_STORED.read_text())
        stored["sets"] = dict(sorted((stored["sets"] | {data.name: figures}).items()))
        _STORED.write_text(json.dumps(stored, indent=1) + "\n")
    return json.loads(_STORED.read_text())["sets"][data.name]


def _measured(data: DataSet) -> dict[str, float]:
    from catboost import CatBoostClassifier, CatBoostRegressor

    began, train, valid = time.process_time(), data.read("train"), data.read("valid")
    times = dict.fromkeys(train.select_dtypes(["datetime", "datetimetz"]), "int64")
    texts = list(train.astype(times).select_dtypes(exclude=["number", bool]))

    def inputs(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.drop(columns="label").astype(times).fillna(dict.fromkeys(texts, ""))

    is_binary = train["label"].nunique() == 2
    kind = CatBoostClassifier if is_binary else CatBoostRegressor
    model = kind(cat_features=texts, early_stopping_rounds=100, verbose=False, allow_writing_files=False)
    model.fit(inputs(train), train["label"], eval_set=(inputs(valid), valid["label"]))
    figures = {}
    for split in ("valid", "test"):
        rows = inputs(data.read(split))
        figures[split] = round(
            data.loss(split, model.predict_proba(rows)[:, 1] if is_binary else model.predict(rows)), 6
        )
    return figures | {"trees": model.tree_count_, "processor_seconds": round(time.process_time() - began)}
