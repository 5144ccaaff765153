"""The suites that set this checkout beside the last release."""

import json
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import data, ours
from benchmarks.bench import ROOT, Bench
from benchmarks.results import Figures, Results
from benchmarks.versions import Version


def _compare(results: Results, what: str, goal: str, figure: str = "seconds") -> None:
    """Above 1 is a gain."""
    now, before = f"{what}, now", f"{what}, the release"
    if figure == "rows_per_second":
        results.compare(f"{what}: its speed ÷ the release's", now, before, goal)
    else:
        results.compare(f"{what}: the release's {figure.replace('_', ' ')} ÷ ours", before, now, goal, figure)


def release_encoding(bench: Bench) -> Results:
    def sources(rows: int) -> dict[str, tuple[dict[str, Any], dict[str, str]]]:
        text = ours.clicks(bench.clicks(rows), bench.scratch / "encoding")
        folders = {split: str(path) for split, path in data.clicks_as_parquet(bench.clicks(rows)).items()}

        def reading(key: str, places: dict[str, str]) -> dict[str, Any]:
            held_out = {split: {key: places[split]} for split in ("valid", "test")}
            return text | {"input": {key: places["train"], "keys": ["label"]}, "split": {"by": "files", **held_out}}

        return {
            "`encode` from TSV": (text, {}),
            "`encode` from Parquet": (reading("path", folders), {}),
            "`encode` from a table": (reading("table", {split: split for split in folders}), folders),
        }

    with ExitStack() as stack:
        encoders = {x.name: stack.enter_context(x.encoding(bench.folder / "spark.log")) for x in Version.both(bench)}

        def contenders(rows: int) -> dict[str, Any]:
            return {
                f"{what}, {version}": partial(encode, *request)
                for what, request in sources(rows).items()
                for version, encode in encoders.items()
            }

        for warm_up in contenders(bench.rows // 10).values():
            warm_up()
        results = bench.in_turn(contenders(bench.rows))
    for what, goal in zip(sources(bench.rows), ("≥ 3", "≥ 3", "≥ 1.4"), strict=True):
        _compare(results, what, goal)
    return results


def release_training(bench: Bench) -> Results:
    clicks = ours.clicks(bench.clicks(), bench.folder / "beside-wide-deep")
    jobs = {
        "`wide`": ours.clicks(bench.clicks(), bench.folder / "beside-wide") | {"model": {"type": "wide"}},
        "`wide_deep`": clicks | {"train": clicks["train"] | {"steps": 200}},
        "`din`": ours.histories(bench.histories(), bench.folder / "beside-din"),
    }
    contenders = {}
    for what, settings in jobs.items():
        for version in Version.both(bench):
            version.command("encode", settings)
            contenders[f"{what}, {version.name}"] = partial(version.train, settings)
    results = bench.in_turn(contenders)
    for what in jobs:
        _compare(results, what, "≥ 1", "rows_per_second")
    return results


def release_predicting(bench: Bench) -> Results:
    clicks, rows = bench.clicks(bench.rows // 10), bench.scratch / "rows.json"
    settings = ours.clicks(clicks, bench.folder / "beside-predict")
    lines = [line.split("\t") for line in (clicks / "test.tsv").read_text().splitlines()[:300]]
    values = [[int(x) if x else None for x in line[:14]] + [x or None for x in line[14:]] for line in lines]
    rows.write_text(json.dumps([dict(zip(data.CLICK_COLUMNS, row, strict=True)) for row in values]))

    def measure(version: Version, bundle: Path) -> Figures:
        return json.loads(version.python(ROOT / "benchmarks/first_prediction.py", bundle, rows))

    contenders = {}
    for version in Version.both(bench):
        version.command("encode", settings)
        contenders[f"`predict`, {version.name}"] = partial(
            measure, version, version.command("train", settings) / "model"
        )
    results = bench.in_turn(contenders)
    for figure, goal in (("seconds", "≥ 4"), ("peak_bytes", "≥ 3"), ("rows_per_second", "≥ 5")):
        _compare(results, "`predict`", goal, figure)
    return results
