"""Runs the league, and prints our loss beside CatBoost's for each set."""

import argparse
import contextlib
import io
import time
from pathlib import Path
from typing import Any

import numpy as np
from pyspark.sql import SparkSession

from benchmarks.bench import ROOT
from benchmarks.league.sets import RARE, DataSet, thinned
from benchmarks.league.trees import catboost_figures
from sparkwide import Job, load_job, run
from sparkwide.cli.advising import init
from sparkwide.config.loading import parse_value, with_settings
from sparkwide.dataset.stage import encode
from sparkwide.spark import session
from sparkwide.tuning.stage import tune

PARTS = {"statistics": lambda block: block.encoding == "target", "crosses": lambda block: block.cross}


def our_loss(data: DataSet, options: argparse.Namespace, seed: int) -> float:
    """Runs the job that `init` writes or, with --bare, one that names only its input and its label."""
    settings: dict[str, Any] = {key: parse_value(text) for key, _, text in (x.partition("=") for x in options.set)}
    settings |= {"workdir": str(options.folder / data.name), "seed": seed}
    settings["split"] = {"by": "files", "valid": data.path("valid"), "test": data.path("test")}
    if options.bare:
        job = with_settings(
            Job.of(workdir=".", input={"path": data.path("train")}, label={"column": "label"}), settings
        )
    else:
        with contextlib.redirect_stdout(io.StringIO()):
            init(data.path("train"), "label", job_file := str(options.folder / f"{data.name}.toml"), force=True)
        job = load_job(job_file, settings)
    if options.without:
        kept = [block for block in job.features if not PARTS[options.without](block)]
        job = job.model_copy(update={"features": tuple(kept)})
    if options.trials:
        spark = SparkSession.getActiveSession()
        encode(spark, job := with_settings(job, {"tune.trials": options.trials}))
        job = with_settings(job, tune(spark, job).best.settings)
    model = run(job, force=True).model
    return data.loss(options.judge, model.predict(data.read(options.judge).drop(columns="label")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help=f"the league's ten if none is named; or rare-{' and rare-'.join(RARE)}")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data")
    parser.add_argument("--judge", choices=["valid", "test"], default="test", help="choose a recipe on valid")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--bare", action="store_true", help="run a job with no features, and not the one from init")
    parser.add_argument("--without", choices=PARTS, help="leave these features out of the job from init")
    parser.add_argument("--trials", type=int, help="run the best of this many trials of `tune`")
    parser.add_argument("--measure-catboost", action="store_true", help="replace its stored figures")
    parser.add_argument("--set", action="append", default=[], metavar="a.b=VALUE", help="a change to try")
    parser.add_argument("--folder", type=Path, default=ROOT / "work/league")
    options = parser.parse_args()
    session.start({}, options.folder / "spark.log", small=True)

    print("| Set | sparkwide | CatBoost | Ours ÷ CatBoost | By seed | Our seconds | Its least seconds |")
    print("| --- " * 7 + "|")
    ratios = []
    for name in options.sets or sorted(x.name for x in (options.data / "league").iterdir()):
        rounds = []
        for seed in options.seeds:
            data = DataSet(options.data / "league" / name)
            if name.startswith("rare-"):
                data = thinned(options.data, name.removeprefix("rare-"), seed, options.folder / "data")
            theirs, began = catboost_figures(data, again=options.measure_catboost), time.monotonic()
            loss = our_loss(data, options, seed)
            rounds.append((loss, theirs[options.judge], time.monotonic() - began, theirs["processor_seconds"] / 2))
        ours, catboost, seconds, its_seconds = np.mean(rounds, axis=0)
        ratios.append(ours / catboost)
        by_seed = ", ".join(f"{x / y:.3f}" for x, y, *_ in rounds)
        cells = [name, f"{ours:#.4g}", f"{catboost:#.4g}", f"{ratios[-1]:.3f}", by_seed]
        print(f"| {' | '.join(cells)} | {seconds:.0f} | {its_seconds:.0f} |", flush=True)
    print(f"\nThe geometric mean is {np.exp(np.log(ratios).mean()):.3f}, and the worst ratio {max(ratios):.3f}.")


if __name__ == "__main__":
    main()
