"""`make retrieval`: measures retrieval beside MLlib's ALS and two baselines, on new items, and on a large catalogue.

A data set is a folder with events.parquet (user, item, time), truth.parquet (user, item) and perhaps items.parquet.
"""

import argparse
import itertools
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.ml.recommendation import ALS
from pyspark.sql import SparkSession

import sparkwide
from benchmarks.bench import ROOT, SEED
from sparkwide.dataset.catalogue import COUNTS, END, KEY
from sparkwide.retrieval.blend import Blend, Pairs
from sparkwide.retrieval.indexing import with_index
from sparkwide.retrieval.recommender import Asked, Recommender, RecommenderManifest
from sparkwide.retrieval.search import faiss
from sparkwide.spark import session
from sparkwide.values.lists import lists_of

WORK = ROOT / "work/retrieval"
K = 10
GRID = [
    {"rank": rank, "regParam": penalty, "alpha": alpha}
    for rank, penalty, alpha in itertools.product((32, 64), (0.01, 0.3), (10, 40))
]


def ndcg(lists: pd.DataFrame, truth: pd.DataFrame) -> float:
    """`lists` has user, item and rank. A user of `truth` who has no list counts as 0."""
    truth = truth[["user", "item"]].drop_duplicates()
    hits, wanted = lists.merge(truth), truth.groupby("user").size()
    gains = (1 / np.log2(hits["rank"] + 1)).groupby(hits.user).sum().reindex(wanted.index, fill_value=0)
    return float((gains / np.cumsum(1 / np.log2(np.arange(K) + 2))[np.minimum(wanted, K) - 1]).mean())


def best_of(scored: pd.DataFrame, events: pd.DataFrame | None = None) -> pd.DataFrame:
    """Returns each user's top items by `score`, without the user's own if `events` has no repeats."""
    if events is not None and not events.duplicated(["user", "item"]).any():
        scored = scored.merge(events[["user", "item"]], "left", indicator=True).query("_merge == 'left_only'")
    lists = scored.sort_values("score", ascending=False, kind="stable").groupby("user").head(K)
    return lists.assign(rank=lists.groupby("user").cumcount() + 1)


def popular(events: pd.DataFrame) -> pd.DataFrame:
    counts = events.item.value_counts().head(10 * K).rename("score").reset_index()
    return events[["user"]].drop_duplicates().merge(counts, "cross")


def own(events: pd.DataFrame) -> pd.DataFrame:
    ages = events.time.max() - events.time
    days = ages / pd.Timedelta(days=1) if ages.dtype.kind == "m" else 365 * ages / ages.max()
    return events.assign(score=0.5 ** (days / 60)).groupby(["user", "item"], as_index=False).score.sum()


def als(spark: SparkSession, events: pd.DataFrame, users: pd.Series, settings: dict[str, float]) -> pd.DataFrame:
    (user, user_names), (item, item_names) = pd.factorize(events.user), pd.factorize(events.item)
    ratings = spark.createDataFrame(pd.DataFrame({"user": user, "item": item}).value_counts().reset_index())
    trainer = ALS(implicitPrefs=True, ratingCol="count", seed=SEED, numUserBlocks=2, numItemBlocks=2, **settings)
    asked = spark.createDataFrame(pd.DataFrame({"user": np.flatnonzero(user_names.isin(users))}))
    found = trainer.fit(ratings).recommendForUserSubset(asked, 5 * K)
    found = found.selectExpr("user", "inline(recommendations)").toPandas()
    scored = pd.DataFrame({"user": user_names[found.user], "item": item_names[found.item], "score": found.rating})
    return best_of(scored, events)


def tuned_als(spark: SparkSession, events: pd.DataFrame) -> pd.DataFrame:
    """Chooses the settings by the newest 5% of the events, and trains with them on all."""
    is_new = events.time >= events.time.quantile(0.95, interpolation="higher")
    later = events[is_new]
    best = max(GRID, key=lambda settings: ndcg(als(spark, events[~is_new], later.user, settings), later))
    print(f"ALS chose {best}.", flush=True)
    return als(spark, events, events.user, best)


def ours(name: str, events: Path, items: Path) -> tuple[Path, float]:
    """Runs `init` and `run` as a user would. Returns the workdir, and the seconds that `run` took."""
    shutil.rmtree(WORK / "work" / name, ignore_errors=True)
    columns = ["--user", "user", "--item", "item", "--time", "time", *["--items", str(items)] * items.exists()]
    command = [sys.executable, "-m", "sparkwide"]
    options = ["--task", "retrieval", *columns, "-o", f"{name}.toml", "--force"]
    subprocess.run([*command, "init", str(events), *options], cwd=WORK, check=True, capture_output=True)
    began = time.monotonic()
    subprocess.run([*command, "run", f"{name}.toml"], cwd=WORK, check=True, capture_output=True)
    return WORK / "work" / name, time.monotonic() - began


def quality(folder: Path) -> None:
    events, truth = (pd.read_parquet(folder / f"{name}.parquet") for name in ("events", "truth"))
    workdir, seconds = ours(folder.name, folder / "events.parquet", folder / "items.parquet")
    began = time.monotonic()
    spark = session.start({"spark.sql.execution.arrow.pyspark.enabled": "true"}, WORK / "spark.log")
    theirs, their_seconds = tuned_als(spark, events), time.monotonic() - began
    spark.stop()
    lists = {
        "sparkwide": pd.read_parquet(workdir / "predictions"),
        "ALS": theirs,
        "popular": best_of(popular(events), events),
        "own": best_of(own(events)),
    }
    figures = ", ".join(f"{name} {ndcg(found, truth):.4f}" for name, found in lists.items())
    print(f"{folder.name}: NDCG@{K} {figures}. Seconds: sparkwide {seconds:.0f}, ALS {their_seconds:.0f}.", flush=True)


def new_items(folder: Path) -> None:
    """Takes away all events of a tenth of the items, and looks for them in the lists of the users who took one next."""
    events, truth, items = (pd.read_parquet(folder / f"{name}.parquet") for name in ("events", "truth", "items"))
    new = items.item.sample(frac=0.1, random_state=SEED)
    events[~events.item.isin(new)].to_parquet(WORK / "without.parquet", index=False)
    model = sparkwide.load(ours("new", WORK / "without.parquet", folder / "items.parquet")[0] / "model")
    truth = truth[truth.item.isin(new)]
    for title, among, k in (("the new items", new.tolist(), K), ("all items", None, K), ("all items", None, 100)):
        lists = model.recommend(truth[["user"]], k, among).to_pandas()
        found = np.sum(truth.item.to_numpy()[lists.row] == lists.item) / len(truth)
        print(
            f"Recall@{k} of new items among {title}: {found:.4f}; by chance {k / len(among or items):.4f}.", flush=True
        )


def search(items: int, users: int, k: int = 100, width: int = 128) -> None:
    """Vectors lie around 2,000 topics, and popularity is heavy-tailed. Exact search is timed on a sample."""
    random = np.random.default_rng(SEED)
    topics = random.normal(size=(2000, 32)) @ random.normal(size=(32, width)) / 32**0.5

    def drawn(count: int, topics_each: int) -> np.ndarray:
        x = random.standard_normal((count, width), np.float32)
        for _ in range(topics_each):
            x += topics.astype(np.float32)[random.integers(0, len(topics), count)]
        return x / np.linalg.norm(x, axis=1, keepdims=True)

    def asked(count: int) -> Asked:
        taken = Pairs(np.arange(count).repeat(10), random.integers(0, items, 10 * count), np.ones((10 * count, 3)))
        return Asked(drawn(count, 2) / 0.07, taken)

    counts = lists_of(np.full(items, 3), pa.array(random.pareto(1.2, items).repeat(3)))
    blend = Blend(popularity=(0, 0, 0.3), repeats=False)
    manifest = RecommenderManifest(item="item", cuts={END: 0}, day=1, repeat_share=0, blend=blend)
    exact = Recommender(manifest, pa.table({KEY: np.arange(items), COUNTS: counts}), drawn(items, 1))
    began = time.monotonic()
    indexed = with_index(exact, asked(200).vectors, END)
    print(f"The index took {time.monotonic() - began:.0f} s, and has {indexed.manifest.effort}.", flush=True)

    sample, began = asked(2048), time.monotonic()
    wanted, ours_exact = exact.top(sample, k), (time.monotonic() - began) / 2048
    began = time.monotonic()
    faiss().knn(sample.vectors, exact.vectors, k, faiss().METRIC_INNER_PRODUCT)
    flat = (time.monotonic() - began) / 2048
    recall, began, peaks = np.mean(indexed.top(sample, k).places_of(wanted) >= 0), time.monotonic(), []
    for _ in range(0, users, 2000):
        indexed.top(asked(2000), k)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    each = (time.monotonic() - began) / users
    print(
        f"{items:,} items, {users:,} users: recall@{k} {recall:.3f} at {1e3 * each:.2f} ms a user. Exact search takes "
        f"{1e3 * ours_exact:.2f} ms, and Faiss's {1e3 * flat:.2f}. Peak memory at the end ÷ after 2,000 users: "
        f"{peaks[-1] / peaks[0]:.2f}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", type=Path, help="data sets on which to compare with ALS and the baselines")
    parser.add_argument("--new-items", type=Path, metavar="SET", help="a data set with items.parquet")
    parser.add_argument("--search", action="store_true", help="a million made-up items, and 100,000 users")
    options = parser.parse_args()
    WORK.mkdir(parents=True, exist_ok=True)
    for folder in options.sets:
        quality(folder.resolve())
    if options.new_items:
        new_items(options.new_items.resolve())
    if options.search:
        search(1_000_000, 100_000)


if __name__ == "__main__":
    main()
