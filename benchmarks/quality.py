"""`make quality`: runs the job files in conf/ on the public data sets, and prints their figures."""

import argparse
import time

from benchmarks.bench import ROOT
from sparkwide import load_job, run
from sparkwide.spark import session

JOBS = (
    "criteo", "criteo-wide", "criteo-paddle", "bike-split-hash", "a9a-mlp", "beauty-din", "movielens-din",
    "frappe-wide-deep", "frappe-deepfm", "frappe-dcn", "frappe-finalnet",
    "kuairand-multitask", "kuairand-tweedie", "hillstrom-funnel", "mq2008-rank",
)  # fmt: skip
METRICS = ("auc", "deviance", "rmse", "ndcg@10")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=JOBS)
    parser.add_argument("--data", help="the folder of the data sets, if not the job files' default")
    parser.add_argument("--seed", type=int, help="a seed in place of the job files' own")
    options = parser.parse_args()
    spark = session.start({}, ROOT / "work/quality.log", slots=2, small=True)
    print("| Job file | Metric | Valid | Test | Test rows | Seconds |\n| --- | --- | --- | --- | --- | --- |")
    settings = {} if options.seed is None else {"seed": options.seed}
    for name in options.jobs:
        job = load_job(ROOT / f"conf/{name}.toml", settings, variables=options.data and {"data": options.data})
        began = time.monotonic()
        valid, test = run(job, spark=spark).metrics.values()
        seconds = time.monotonic() - began
        for label, own in test.get("labels", {"": test}).items():
            metric, chosen = next(key for key in METRICS if key in own), valid["labels"][label] if label else valid
            figures = f"{chosen[metric]:.4f} | {own[metric]:.4f} | {own['rows']:,} | {seconds:.0f}"
            print(f"| `{name}.toml` | {metric}{f' of `{label}`' * bool(label)} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
