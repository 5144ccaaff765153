"""Vowpal Wabbit: logistic regression with FTRL, from its binary cache, in its own C++ driver.

Features are numbered, so it trains on the same buckets as the other peers, in a table of 2^22 weights.
It learns a row at a time, while a second thread reads the cache.

Settings: alpha 0.1 and beta 1, with no L1 or L2.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute
from vowpalwabbit import Workspace

from benchmarks.data import recipe, remade
from benchmarks.peers import prepared
from benchmarks.peers.protocol import Trial, arguments

SHARED = ["--quiet", "--bit_precision", "22"]


def workspace(*options: object) -> Workspace:
    return Workspace(arg_list=[*SHARED, *map(str, options)])


def as_text(batch: prepared.Batch) -> str:
    def text(values: np.ndarray) -> pa.Array:
        return pa.array(values).cast(pa.string())

    join = compute.binary_join_element_wise
    counts = [
        join(str(number), text(column), ":")
        for number, column in enumerate(batch["counts"].T, start=prepared.TABLE_ROWS)
    ]
    lines = join(text(2 * batch["label"] - 1), "|", *counts, *map(text, batch["ids"].T), " ")
    return "\n".join(lines.to_pylist()) + "\n"


def prepare(data: Path, work: Path, caches: Path) -> prepared.Records:
    records = prepared.clicks(data, work)
    if recipe(caches) != recipe(data):
        with remade(caches, recipe(data)):
            for split in ("train", "valid", "test"):
                text = caches / f"{split}.txt"
                with text.open("w") as file:
                    file.writelines(map(as_text, records.batches(split)))
                workspace("--noop", "--data", text, "--kill_cache", "--cache_file", caches / f"{split}.cache").finish()
                text.unlink()
    return records


def main() -> None:
    options = arguments(__doc__, learning_rate=0.1).parse_args()
    caches = options.work / f"{options.data.name}-vw"
    model, scores = caches / "model", caches / "scores.txt"
    trial = Trial(options, partial(prepare, caches=caches))

    learner = workspace(
        *("--cache_file", caches / "train.cache", "--examples", trial.rows, "--final_regressor", model),
        *("--loss_function", "logistic", "--ftrl", "--ftrl_alpha", options.learning_rate, "--ftrl_beta", 1),
    )
    trial.start(warm_up_steps=0)
    learner.run_parser()
    trial.stop()
    learner.finish()

    scorer = workspace(
        *("--cache_file", caches / f"{options.split}.cache", "--initial_regressor", model),
        *("--testonly", "--predictions", scores),
    )
    scorer.run_parser()
    scorer.finish()
    trial.report(np.loadtxt(scores))


if __name__ == "__main__":
    main()
