"""`python -m benchmarks.stablehlo`: exports the real training step, and checks and times it under JAX."""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks import ours
from benchmarks.bench import ROOT, Bench
from benchmarks.stablehlo.exporting import export
from sparkwide import Job

MODELS = {"wide": {"type": "wide"}, "wide_deep": {}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=ROOT / "work/stablehlo")
    parser.add_argument("--buckets", type=int, default=5000, help="of each of the 26 features")
    options = parser.parse_args()
    bench = Bench(ROOT / "work/bench", 100_000, 1)
    settings = bench.encoded(ours.clicks(bench.clicks(), bench.scratch / "stablehlo", options.buckets))
    bench.spark.stop()
    for name, model in MODELS.items():
        export(Job.of(**settings | {"model": model or settings["model"]}), options.folder / name)
    runner = Path(__file__).with_name("under_jax.py")
    sys.exit(subprocess.call([sys.executable, runner, *(options.folder / name for name in MODELS)]))


if __name__ == "__main__":
    main()
