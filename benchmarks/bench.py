"""What the suites share: the data, the session, and ways to time a process or a call."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import tomlkit
from pyspark.sql import SparkSession

from benchmarks import data
from benchmarks.peers.protocol import auc
from benchmarks.results import Figures, Results
from sparkwide import Job
from sparkwide.dataset.batch import Block
from sparkwide.dataset.stage import encode
from sparkwide.host import ALLOCATOR
from sparkwide.inference.predictor import Predictor
from sparkwide.spark import session
from sparkwide.training.plan import Training

ROOT = Path(__file__).parents[1]
SEED = 1975
TWO_CORES = sorted(os.sched_getaffinity(0))[:2]


@dataclass
class Bench:
    folder: Path
    rows: int
    repeats: int

    @property
    def scratch(self) -> Path:
        return self.folder / "scratch"

    @cached_property
    def spark(self) -> SparkSession:
        return session.start({}, self.folder / "spark.log")

    def clicks(self, rows: int | None = None) -> Path:
        data.write_clicks(folder := self.folder / f"clicks-{rows or self.rows}", rows or self.rows, SEED)
        return folder

    def histories(self) -> Path:
        data.write_histories(folder := self.folder / "histories", 400_000, SEED)
        return folder

    def in_turn(self, contenders: Mapping[str, Callable[[], Figures]], chart: str | None = None) -> Results:
        """Round by round, so that a slow spell of the machine falls on all alike."""
        results = Results(runs={name: [] for name in contenders}, chart=chart)
        for _ in range(self.repeats):
            for name, measure in contenders.items():
                results.runs[name].append(figures := measure())
                print(f"{name}: {json.dumps(figures)}", flush=True)
        return results

    def encoded(self, settings: dict[str, Any]) -> dict[str, Any]:
        encode(self.spark, Job.of(**settings))
        return settings

    def train(self, settings: dict[str, Any], cores: Sequence[int] = ()) -> Figures:
        """Runs `sparkwide train`; with `cores`, as one worker pinned to each."""
        (file := Path(settings["workdir"], "job.toml")).write_text(tomlkit.dumps(settings))
        command = [sys.executable, "-m", "sparkwide", "train", str(file), "--force"]
        cluster = {"worker": [f"127.0.0.1:{_free_port()}" for _ in cores]}
        places = [
            {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}})}
            for i in range(len(cores))
        ]
        pinned = [(["taskset", "-c", str(core), *command], place) for core, place in zip(cores, places, strict=True)]
        workers = [
            subprocess.Popen(words, env=os.environ | place, stdout=subprocess.DEVNULL)
            for words, place in pinned or [(command, {})]
        ]
        if any([worker.wait() for worker in workers]):  # noqa: C419 (waits for all)
            raise SystemExit("Training failed.")
        training = Training.of(Job.of(**settings))
        report = training.workdir.train_json.read_json()
        return {
            "rows_per_second": report["rows_per_second"],
            "startup_seconds": report["startup_seconds"] + report["compile_seconds"],
            "peak_bytes": max(report["peak_memory_bytes"]),
            "auc": _test_auc(training),
            "exchanged_bytes_per_step": report["exchanged_bytes_per_step"],
            "table_bytes": max(report["table_bytes"]),
        }

    def train_apart(self, settings: dict[str, Any], cores: Sequence[int]) -> Figures:
        """A run of its own on each core, all at once: what workers would reach if they shared nothing."""
        folders = [self.scratch / f"apart-{core}" for core in cores]
        for folder in folders:
            shutil.copytree(Path(settings["workdir"], "encoded"), folder / "encoded", dirs_exist_ok=True)
        with ThreadPoolExecutor(len(cores)) as threads:
            runs = threads.map(self.train, [settings | {"workdir": str(x)} for x in folders], [[x] for x in cores])
            return {"rows_per_second": sum(run["rows_per_second"] or 0 for run in runs)}

    def peer(self, name: str, folder: Path, *options: object) -> Callable[[], Figures]:
        python = sys.executable if name in ("keras_fit", "catboost_fit") else ROOT / ".venv-peers/bin/python"
        command = [python, "-m", f"benchmarks.peers.{name}", "--data", folder, "--work", self.scratch, *options]
        return partial(_measured_process, command, {"PYTHONPATH": ".venv-trees"} if name == "catboost_fit" else {})


def like_a_worker(module: str, *arguments: str) -> Callable[[], Figures]:
    """One of our own modules, with the allocator that the trainer has."""
    command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
    return partial(_measured_process, command, ALLOCATOR)


def _measured_process(command: Sequence[object], environment: Mapping[str, str] = {}) -> Figures:
    """The JSON on its last line."""
    words = list(map(str, command))
    finished = subprocess.run(words, capture_output=True, text=True, cwd=ROOT, env=os.environ | dict(environment))
    if finished.returncode:
        raise SystemExit(f"{' '.join(words)} failed:\n{finished.stderr[-2000:]}")
    return json.loads(finished.stdout.splitlines()[-1])


def timed(work: Callable[[], Any]) -> Callable[[], Figures]:
    """The work may return its AUC, or figures of its own."""

    def measure() -> Figures:
        began, result = time.perf_counter(), work()
        figures = {"auc": result} if isinstance(result, float) else result if isinstance(result, dict) else {}
        return figures | {"seconds": time.perf_counter() - began}

    return measure


def _test_auc(training: Training) -> float:
    (rows,) = pq.read_table((training.encoded.root / "test").path).combine_chunks().to_batches()
    block = Block.of(training.encoded.encoder, training.encoded.id_map(rows))
    return auc(np.asarray(block.rows.labels["label"]), Predictor(training.model()).predict(block))


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return int(holder.getsockname()[1])
