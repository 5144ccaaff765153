"""Goes through KuaiRand's views a day at a time, and compares ways to keep a model fresh by their next-day AUC."""

import argparse
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tomlkit
from pyspark.sql import SparkSession
from sklearn.metrics import roc_auc_score

import sparkwide
from benchmarks.bench import ROOT
from sparkwide.config.loading import parse_job
from sparkwide.dataset.stage import encode
from sparkwide.spark import session
from sparkwide.training.cluster.stage import train

FOLDER = ROOT / "work/day-by-day"
FEATURES = [
    {"columns": ["user_id", "video_id", "author_id", "tag", "tab", "hour", "user_active_degree"], "encoding": "onehot"},
    {"columns": ["duration_ms", "follow_user_num", "fans_user_num", "register_days"], "encoding": "bucketize"},
]


def trained(spark: SparkSession, way: str, date: str, **keys: Any) -> sparkwide.Model:
    settings = {
        "workdir": f"{FOLDER}/{way}/${{date}}",
        "input": {"path": f"{FOLDER}/logs/${{date}}"},
        "label": {"column": "is_click"},
        "split": {"test": 0},
        "features": FEATURES,
        "model": {"type": "wide"},
        "train": keys,
    }
    job = parse_job(tomlkit.dumps(settings).encode(), way, variables={"date": date})
    encode(spark, job)
    return sparkwide.Model(train(spark, job))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("views", type=Path, help="KuaiRand-Pure's views, as Parquet with a column `date`")
    parser.add_argument("--window", type=int, default=7, help="the days of the first model, and of each window")
    options = parser.parse_args()
    shutil.rmtree(FOLDER, ignore_errors=True)
    days = {str(date): rows for date, rows in pd.read_parquet(options.views).groupby("date")}
    for date, rows in days.items():
        (FOLDER / "logs" / date).mkdir(parents=True)
        rows.to_parquet(FOLDER / "logs" / date / "part.parquet", index=False)

    spark, dates = session.start({}, FOLDER / "spark.log", small=True), list(days)[options.window - 1 :]
    once, found = trained(spark, "warm", dates[0], window=options.window), []
    print("| Trained up to | Once | Warm starts | A window |\n| --- | --- | --- | --- |")
    for yesterday, today, tomorrow in zip(dates, dates[1:], dates[2:], strict=False):
        warm = trained(spark, "warm", today, init_from=f"{FOLDER}/warm/{yesterday}/model")
        models = once, warm, trained(spark, "window", today, window=options.window)
        found.append([roc_auc_score(days[tomorrow].is_click, model.predict(days[tomorrow])) for model in models])
        print(f"| {today} | {' | '.join(f'{auc:.4f}' for auc in found[-1])} |", flush=True)
    print(f"| The mean | {' | '.join(f'{auc:.4f}' for auc in np.mean(found, axis=0))} |")


if __name__ == "__main__":
    main()
