"""The suites that set this checkout beside the last release."""

import json
import shutil
import time
import tomllib
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import data, ours
from benchmarks.bench import ROOT, TWO_CORES, Bench, timed
from benchmarks.results import Figures, Results
from benchmarks.versions import Version
from sparkwide.spark import session

_NO_SLOWER = "≥ 0.9"


def _compare(results: Results, what: str, figure: str = "seconds", goal: str = _NO_SLOWER) -> None:
    """Above 1 is a gain."""
    now, before = f"{what}, now", f"{what}, the release"
    if figure == "rows_per_second":
        results.compare(f"{what}: its speed ÷ the release's", now, before, goal)
    else:
        results.compare(f"{what}: the release's {figure.replace('_', ' ')} ÷ ours", before, now, goal, figure)


def release_running(bench: Bench) -> Results:
    """From the command to the table, in a new process and an empty workdir."""
    folder = bench.scratch / "running"
    settings = {
        key: x for key, x in ours.clicks(bench.clicks(30_000), folder / "work", 10_000).items() if key != "split"
    }
    settings["train"] |= {"epochs": 2, "batch_size": 1024}
    settings["score"] = {"path": str(folder / "predictions")}
    now, release = Version.both(bench)

    def run(version: Version, **changes: Any) -> Figures:
        shutil.rmtree(folder, ignore_errors=True)
        return timed(partial(version.command, "run", settings | changes))()

    what, cold = "`run` on 30,000 rows", "`run` on 30,000 rows, without `precompile`"
    no_archive = {"spark": {"spark.driver.extraJavaOptions": session.FOR_SMALL_DATA}}
    results = bench.in_turn(
        {
            f"{what}, now": partial(run, now),
            cold: partial(run, now, **no_archive),
            f"{what}, the release": partial(run, release),
        }
    )
    _compare(results, what, goal="≥ 1.6")
    results.compare(f"{cold}: the release's seconds ÷ ours", f"{what}, the release", cold, "", "seconds")
    return results


def release_advising(bench: Bench) -> Results:
    """The job that each version's `init` writes, with no edit but the split, from text to table."""
    clicks, folder = bench.clicks(), bench.scratch / "advising"
    held_out = ours.clicks(clicks, folder)["split"]
    seconds = {}

    def run(version: Version) -> Figures:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        version.python("-m", "sparkwide", "init", clicks / "train", "--label", "first", "-o", folder / "job.toml")
        places = {"workdir": str(folder / "work"), "split": held_out, "score": {"path": str(folder / "predictions")}}
        settings, began = tomllib.loads((folder / "job.toml").read_text()) | places, time.perf_counter()
        workdir = version.command("run", settings)
        seconds[version.name] = time.perf_counter() - began
        auc = json.loads((workdir / "metrics.json").read_text())["test"]["auc"]
        return {"seconds": seconds[version.name], "auc": auc}

    what, trees = "`init`'s job", "CatBoost, given 5 times as long"
    contenders = {f"{what}, {version.name}": partial(run, version) for version in Version.both(bench)}
    results = bench.in_turn(
        contenders | {trees: lambda: bench.peer("catboost_fit", clicks, "--seconds", 5 * seconds["now"])()}
    )
    _compare(results, what)
    results.compare(f"{what}: its AUC ÷ the release's", *contenders, "≥ 1", "auc")
    results.compare(f"{trees}: its AUC ÷ ours", trees, f"{what}, now", "< 1", "auc")
    return results


def release_feeding(bench: Bench) -> Results:
    settings = ours.clicks(bench.clicks(), bench.folder / "beside-wide") | {"model": {"type": "wide"}}
    now, release = Version.both(bench)

    def feeding(version: Version, cores: list[int]) -> Callable[[], Figures]:
        job_file = version.command("encode", settings) / "job.toml"
        return lambda: json.loads(version.python(ROOT / "benchmarks/feeding.py", job_file, cores=cores))

    what = "Batches with their unique ids"
    results = bench.in_turn(
        {
            f"{what}, now": feeding(now, TWO_CORES[:1]),
            f"{what}, two cores": feeding(now, TWO_CORES),
            f"{what}, the release": feeding(release, TWO_CORES[:1]),
        }
    )
    _compare(results, what, "rows_per_second", "≥ 2.5")
    results.compare(f"{what}: two cores ÷ one", f"{what}, two cores", f"{what}, now", "≥ 1.8")
    return results


def release_checkpointing(bench: Bench) -> Results:
    """Tables of 4 GB, with their optimizers' state."""
    settings, what = ours.clicks(bench.clicks(30_000), bench.folder / "beside-large", 760_000), "A checkpoint's pause"

    def measure(version: Version, job_file: Path) -> Figures:
        return json.loads(version.python(ROOT / "benchmarks/checkpointing.py", job_file, cores=TWO_CORES))

    files = {version: version.command("encode", settings) / "job.toml" for version in Version.both(bench)}
    results = bench.in_turn({f"{what}, {x.name}": partial(measure, x, file) for x, file in files.items()})
    _compare(results, what, goal="≥ 5")
    return results


def release_encoding(bench: Bench) -> Results:
    def sources(rows: int) -> dict[str, tuple[dict[str, Any], dict[str, str]]]:
        text = ours.clicks(bench.clicks(rows), bench.scratch / "encoding")
        folders = {split: str(path) for split, path in data.clicks_as_parquet(bench.clicks(rows)).items()}

        onehot = {"columns": ["C*"], "encoding": "onehot"}

        def reading(key: str, places: dict[str, str]) -> dict[str, Any]:
            held_out = {split: {key: places[split]} for split in ("valid", "test")}
            return text | {"input": {key: places["train"], "keys": ["label"]}, "split": {"by": "files", **held_out}}

        return {
            "`encode` from TSV": (text, {}),
            "`encode` from TSV, with `onehot`": (text | {"features": [text["features"][0], onehot]}, {}),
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
    for what, goal in zip(sources(bench.rows), ("≥ 1.6", "≥ 2", _NO_SLOWER, _NO_SLOWER), strict=True):
        _compare(results, what, goal=goal)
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
        _compare(results, what, "rows_per_second")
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
    for figure in ("seconds", "peak_bytes", "rows_per_second"):
        _compare(results, "`predict`", figure)
    return results
