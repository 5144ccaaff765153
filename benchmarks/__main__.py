"""`make bench`, or `make bench ARGS="wide stream --repeats 5"`. Run it with nothing else running."""

import argparse
from pathlib import Path

from benchmarks import presenting
from benchmarks.bench import ROOT, Bench
from benchmarks.results import Results
from benchmarks.suites import SUITES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}; all if none is named")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=ROOT / "work/bench")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")

    bench = Bench(options.folder.resolve(), options.rows, options.repeats)
    bench.scratch.mkdir(parents=True, exist_ok=True)
    files = {name: bench.folder / f"{name}-{bench.rows}.json" for name in SUITES}
    for name in options.suites or SUITES:
        files[name].write_text(SUITES[name](bench).model_dump_json(indent=1))

    latest = [Results.model_validate_json(file.read_text()) for file in files.values() if file.exists()]
    (bench.folder / "results.md").write_text(tables := presenting.tables(latest))
    (bench.folder / "speed.svg").write_text(presenting.chart(latest))
    print(f"\n{tables}\nThe latest run of each suite, as above, is in {bench.folder}: results.md and speed.svg.")


if __name__ == "__main__":
    main()
