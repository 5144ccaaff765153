"""`make quality`: runs the job files in conf/ on the public data sets, and prints their figures."""

import argparse
import time

from benchmarks.bench import ROOT
from sparkwide import load_job, run
from sparkwide.spark import session

JOBS = (
    "criteo", "criteo-wide", "criteo-paddle", "bike-split-hash", "a9a-mlp", "beauty-din", "movielens-din",
    "frappe-wide-deep", "frappe-deepfm", "frappe-dcn", "frappe-finalnet",
)  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=JOBS)
    parser.add_argument("--data", help="the folder of the data sets, if not the job files' default")
    options = parser.parse_args()
    spark = session.start({}, ROOT / "work/quality.log", slots=2, small=True)
    print("| Job file | Metric | Valid | Test | Test rows | Seconds |\n| --- | --- | --- | --- | --- | --- |")
    for name in options.jobs:
        job = load_job(ROOT / f"conf/{name}.toml", variables=options.data and {"data": options.data})
        began = time.monotonic()
        valid, test = run(job, spark=spark).metrics.values()
        metric = "auc" if "auc" in test else "rmse"
        figures = f"{valid[metric]:.4f} | {test[metric]:.4f} | {test['rows']:,} | {time.monotonic() - began:.0f}"
        print(f"| `{name}.toml` | {metric.upper()} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
