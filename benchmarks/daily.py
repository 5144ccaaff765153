"""Measures what storing keys costs and gains: a day more in a window, and the mapping of keys to ids in training."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

import tomlkit

from benchmarks import data, ours
from benchmarks.bench import SEED, Bench, timed
from benchmarks.results import Figures, Results
from benchmarks.versions import Version
from sparkwide.config.loading import parse_job
from sparkwide.dataset.stage import encode
from sparkwide.storage.dates import days_ending

WINDOW = 28
CATEGORIES = {"hash": {"encoding": "hash"}, "onehot": {"encoding": "onehot", "min_count": 5}}


def window(bench: Bench) -> Results:
    """Times the newest day's `encode` with the window's other days in the store, beside that day's alone."""
    dates, logs = days_ending("2026-03-31", WINDOW) or [], bench.folder / f"days-{bench.rows // 8}"
    data.write_days(logs, dates, bench.rows // 8, SEED)

    def encoded(encoding: str, days: int) -> Figures:
        folder = bench.scratch / f"window-{encoding}-{days}"
        settings = {
            "workdir": f"{folder}/${{date}}",
            "input": {"path": f"{logs}/${{date}}"},
            "label": {"column": "label"},
            "features": [{"columns": "I*", "encoding": "numeric"}, {"columns": "C*", **CATEGORIES[encoding]}],
            "train": {"window": days},
        }
        job = parse_job(tomlkit.dumps(settings).encode(), "the benchmark's job", variables={"date": dates[-1]})
        for written in (folder / dates[-1], folder / "days" / dates[-1]):
            shutil.rmtree(written, ignore_errors=True)
        return timed(partial(encode, bench.spark, job))()

    sizes = {"one day": 1, f"a new day of {WINDOW}": WINDOW}
    contenders = {f"`{x}`, {name}": partial(encoded, x, days) for x in CATEGORIES for name, days in sizes.items()}
    for filling_the_store in contenders.values():
        filling_the_store()
    results = bench.in_turn(contenders)
    for encoding in CATEGORIES:
        alone, in_window = (f"`{encoding}`, {name}" for name in sizes)
        results.compare(f"{in_window} ÷ one day", in_window, alone, "≤ 1.3", "seconds")
    return results


def fitted_features(bench: Bench) -> Results:
    """Trains `wide` on features that are stored as keys, beside the release, which stored their ids."""
    contenders: dict[str, Any] = {}
    for encoding, keys in CATEGORIES.items():
        settings = ours.clicks(bench.clicks(), Path(bench.scratch, f"fitted-{encoding}"))
        settings |= {"features": [settings["features"][0], {"columns": "C*", **keys}], "model": {"type": "wide"}}
        for version in Version.both(bench):
            version.command("encode", settings)
            contenders[f"`{encoding}`, {version.name}"] = partial(version.train, settings)
    results = bench.in_turn(contenders)
    for encoding in CATEGORIES:
        now, before = f"`{encoding}`, now", f"`{encoding}`, the release"
        results.compare(f"Training `wide` on `{encoding}`: now ÷ the release", now, before, "≥ 0.9")
    return results
