"""Measures joins, aggregates and histories: how their cost grows with a skewed log, and what they add to a request."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

import sparkwide
from benchmarks.bench import SEED, Bench, timed
from benchmarks.results import Figures, Results
from sparkwide import Job
from sparkwide.dataset.stage import encode
from sparkwide.inference.predictor import Predictor
from sparkwide.storage.location import Location

_ITEMS, _DAYS, _REQUESTS = 50_000, 60, 500
_START = pd.Timestamp("2026-01-01")


def write_log(folder: Path, rows: int) -> None:
    """One user has a tenth of all the rows, and so has one item."""
    random, parts = np.random.default_rng(SEED), max(rows // 250_000, 2)
    (folder / "log").mkdir(parents=True, exist_ok=True)
    for part in range(parts):
        size = rows // parts
        user, item = (random.integers(1, count, size) * (random.random(size) > 0.1) for count in (rows // 20, _ITEMS))
        ts = (_START + pd.to_timedelta(random.integers(0, _DAYS * 86_400, size), "s")).as_unit("us")
        log = pd.DataFrame({"user": user, "item": item, "ts": ts, "click": random.random(size) < 0.1})
        log.to_parquet(folder / f"log/{part}.parquet")
    items = {"item": range(_ITEMS), "brand": random.integers(0, 500, _ITEMS), "price": random.random(_ITEMS)}
    pd.DataFrame(items).to_parquet(folder / "items.parquet")


def job_of(bench: Bench, rows: int, name: str, **sections: Any) -> Job:
    if not (folder := bench.folder / f"log-{rows}").exists():
        write_log(folder, rows)
    settings = {
        "workdir": str(bench.scratch / name),
        "input": {"path": str(folder / "log"), "time": "ts"},
        "label": {"column": "click"},
        "join": {"path": str(folder / "items.parquet"), "on": "item"},
        "aggregate": [{"by": by, "sum": "click"} for by in ("user", ["user", "item"])],
        "history": {"user": "user", "item": "item", "time": "ts", "max_length": 10},
        "features": [
            {"columns": ["user", "item", "brand"], "buckets": 100_000},
            {"columns": "item_history", "share": "item"},
            {"columns": "price", "encoding": "numeric"},
        ],
    }
    return Job.of(**settings | sections)


def log_scale(bench: Bench) -> Results:
    def encoded(rows: int) -> Figures:
        job, driver = job_of(bench, rows, f"log-{rows}"), psutil.Process()
        Location.of(job.workdir).delete()
        figures = timed(partial(encode, bench.spark, job))()
        runtime = bench.spark.sparkContext._jvm.java.lang.Runtime.getRuntime()
        runtime.gc()
        return figures | {"peak_bytes": _peak(driver), "heap_bytes": runtime.totalMemory() - runtime.freeMemory()}

    few, many = bench.rows // 2, 5 * bench.rows
    encoded(few // 10)  # This warms the JVM up.
    results = bench.in_turn({f"{rows:,} rows": partial(encoded, rows) for rows in (few, many)})
    names = f"{many:,} rows", f"{few:,} rows"
    results.compare("`encode` with look-ups: time for ten times the rows", *names, "≤ 12", "seconds")
    results.compare("The driver's peak memory, likewise", *names, "", "peak_bytes")
    return results


def _peak(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024.0 * int(status.partition("VmHWM:")[2].split()[0])


def log_requests(bench: Bench) -> Results:
    """Times `predict` on one row, from its own three columns and with every column supplied."""
    derived = {"rate": "user_click_7d / (user_count_7d + 2)"}
    results = Results(runs={})
    for name, derive in (("look-ups", {}), ("look-ups and [derive]", derived)):
        job = job_of(
            bench,
            bench.rows // 10,
            f"requests-{len(derive)}",
            derive=derive,
            train={"steps": 5},
            split={"valid": 0, "test": 0},
        )
        if derive:
            job = Job.of(
                **job.settings()
                | {"features": [*job.settings()["features"], {"columns": "rate", "encoding": "numeric"}]}
            )
        model = sparkwide.run(job, spark=bench.spark).model
        moment = (_START + pd.Timedelta(days=_DAYS)).to_pydatetime()
        requests = [{"user": user, "item": 7 * user, "ts": moment} for user in range(_REQUESTS)]
        pairs = list(zip(requests, _completed(model._predictor, requests), strict=True)) * bench.repeats
        # The two take turns row by row, since the machine's speed changes from second to second.
        medians = np.median([[_milliseconds(model, row) for row in pair] for pair in pairs], axis=0)
        for how, median in zip(("by the bundle", "supplied"), medians, strict=True):
            results.runs[f"{name}, {how}"] = [{"milliseconds": float(median)}]
    for name in ("look-ups", "look-ups and [derive]"):
        pair = f"{name}, by the bundle", f"{name}, supplied"
        results.compare(f"One row with {name} ÷ with all columns supplied", *pair, "≤ 2", "milliseconds")
    return results


def _completed(predictor: Predictor, requests: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns the requests with all their columns. The bundle has only hashes of some, so those are made up."""
    ((_, columns),) = predictor.completed(requests, predictor.encoder.scoring_columns)
    rows = pd.DataFrame({name: columns[name].values.to_pylist() for name in predictor.encoder.scoring_columns})
    rows = rows.assign(brand=7, item_history=[list(range(len(history))) for history in rows.item_history])
    return [dict(row) for row in rows.astype(object).where(rows.notna(), None).to_dict("records")]


def _milliseconds(model: sparkwide.Model, request: dict[str, Any]) -> float:
    began = time.perf_counter()
    model.predict(request)
    return 1000 * (time.perf_counter() - began)
