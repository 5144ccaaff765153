"""`make league`: `init` and `run`, with no edit but the split, beside CatBoost and LightGBM with their defaults.

Each set is a folder with train.parquet, valid.parquet and test.parquet, and the column `label`.
"""

import argparse
import contextlib
import io
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks.bench import ROOT
from sparkwide import load_job, run
from sparkwide.cli.advising import init
from sparkwide.config.loading import parse_value
from sparkwide.spark import session

Predict = Callable[[pd.DataFrame], np.ndarray]


def ours(data: Path, work: Path, settings: dict[str, Any]) -> Predict:
    with contextlib.redirect_stdout(io.StringIO()):
        init(str(data / "train.parquet"), "label", str(job_file := work / f"{data.name}.toml"), force=True)
    split = {"by": "files", "valid": str(data / "valid.parquet"), "test": str(data / "test.parquet")}
    job = load_job(job_file, {"workdir": str(work / data.name), "split": split} | settings)
    return run(job, force=True).model.predict


def catboost(train: pd.DataFrame, valid: pd.DataFrame) -> Predict:
    from catboost import CatBoostClassifier, CatBoostRegressor

    texts = list(train.select_dtypes(exclude=["number", bool]))

    def inputs(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.drop(columns="label").fillna(dict.fromkeys(texts, ""))

    kind = CatBoostClassifier if is_binary(train) else CatBoostRegressor
    model = kind(cat_features=texts, early_stopping_rounds=100, verbose=False, allow_writing_files=False)
    model.fit(inputs(train), train["label"], eval_set=(inputs(valid), valid["label"]))
    return lambda rows: model.predict_proba(inputs(rows))[:, 1] if is_binary(train) else model.predict(inputs(rows))


def lightgbm(train: pd.DataFrame, valid: pd.DataFrame) -> Predict:
    import lightgbm

    kinds = {
        name: pd.CategoricalDtype(train[name].dropna().unique())
        for name in train.select_dtypes(exclude=["number", bool])
    }

    def inputs(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.drop(columns="label").astype(kinds)

    settings = {"objective": "binary" if is_binary(train) else "l2", "learning_rate": 0.05, "verbose": -1}
    first, second = (lightgbm.Dataset(inputs(rows), rows["label"]) for rows in (train, valid))
    model = lightgbm.train(settings, first, 5000, [second], callbacks=[lightgbm.early_stopping(100, verbose=False)])
    return lambda rows: model.predict(inputs(rows))


def is_binary(rows: pd.DataFrame) -> bool:
    return rows["label"].nunique() == 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help="all if none is named")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data/league")
    parser.add_argument("--judge", choices=["valid", "test"], default="test", help="choose a recipe on valid")
    parser.add_argument("--only", nargs="+", default=["sparkwide", "CatBoost", "LightGBM"])
    parser.add_argument("--set", action="append", default=[], metavar="a.b=VALUE", help="a change to try")
    parser.add_argument("--folder", type=Path, default=ROOT / "work/league")
    options = parser.parse_args()
    settings = {key: parse_value(text) for key, _, text in (item.partition("=") for item in options.set)}
    session.start({}, options.folder / "spark.log", small=True)

    print(f"| Set | {' | '.join(options.only)} | Ours ÷ CatBoost |\n|{' --- |' * (len(options.only) + 2)}")
    ratios = []
    for data in [options.data / name for name in options.sets] or sorted(
        x for x in options.data.iterdir() if x.is_dir()
    ):
        train, valid, judged = (pd.read_parquet(data / f"{name}.parquet") for name in ("train", "valid", options.judge))
        fitters = {
            "sparkwide": partial(ours, data, options.folder, settings),
            "CatBoost": partial(catboost, train, valid),
            "LightGBM": partial(lightgbm, train, valid),
        }
        losses, cells = {}, []
        for name in options.only:
            began = time.monotonic()
            predictions = fitters[name]()(judged)
            losses[name] = (log_loss if is_binary(train) else root_mean_squared_error)(judged["label"], predictions)
            cells.append(f"{losses[name]:#.4g} in {time.monotonic() - began:.0f} s")
        ratio = [losses["sparkwide"] / losses["CatBoost"]] if {"sparkwide", "CatBoost"} <= losses.keys() else []
        ratios += ratio
        print(f"| {data.name} | {' | '.join(cells)} | {''.join(f'{x:.3f}' for x in ratio)} |", flush=True)
    if ratios:
        print(f"\nGeometric mean {np.exp(np.log(ratios).mean()):.3f} (goal ≤ 0.99); worst {max(ratios):.3f} (≤ 1.05).")


if __name__ == "__main__":
    main()
