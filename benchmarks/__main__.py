"""`make bench`, or `make bench ARGS="wide stream --repeats 5"`. Run it with nothing else running."""

import argparse
import json
from pathlib import Path

from benchmarks.bench import ROOT, Bench
from benchmarks.suites import SUITES

_COLUMNS = {
    "rows_per_second": ("rows/s", "{:,.0f}", 1),
    "seconds": ("seconds", "{:.2f}", 1),
    "startup_seconds": ("start-up, s", "{:.0f}", 1),
    "peak_bytes": ("peak GB", "{:.1f}", 1e9),
    "auc": ("test AUC", "{:.4f}", 1),
}


def as_markdown(bench: Bench) -> str:
    def cell(name: str, figure: str) -> str:
        _, form, unit = _COLUMNS[figure]
        if not (values := [run[figure] / unit for run in bench.runs[name] if run.get(figure) is not None]):
            return ""
        spread = f" ({form.format(min(values))}–{form.format(max(values))})"
        return form.format(bench.median(name, figure) / unit) + spread * (
            len(values) > 1 and figure in ("rows_per_second", "seconds")
        )

    ratios = [
        ["Ratio", "Measured", "Goal"],
        ["---"] * 3,
        *([title, f"{ratio:.2f}", goal] for title, ratio, goal in bench.ratios),
    ]
    runs = [["Run", *(heading for heading, *_ in _COLUMNS.values())], ["---"] * (1 + len(_COLUMNS))]
    runs += [[name, *(cell(name, figure) for figure in _COLUMNS)] for name in bench.runs]
    return "\n".join("".join(f"| {' | '.join(row)} |\n" for row in table) for table in (ratios, runs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}; all if none is named")
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=ROOT / "work/bench")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    (options.folder / "scratch").mkdir(parents=True, exist_ok=True)
    bench = Bench(options.folder.resolve(), options.rows, options.repeats)
    for name in options.suites or SUITES:
        SUITES[name](bench)
        (bench.folder / "results.json").write_text(json.dumps({"ratios": bench.ratios, "runs": bench.runs}, indent=1))
    print(f"\n{as_markdown(bench)}")


if __name__ == "__main__":
    main()
