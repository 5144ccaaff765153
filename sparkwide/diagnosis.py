"""Implements `sparkwide doctor`, which tests a cluster by running a small real job on its executors."""

import logging
import platform
import socket
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import metadata
from typing import Any

import numpy as np
import pyspark
from pyspark.sql import DataFrame, SparkSession

from sparkwide import host, platforms
from sparkwide._version import __version__
from sparkwide.config import Job
from sparkwide.dataset.stage import encode
from sparkwide.errors import JobError, SparkwideError
from sparkwide.inference.model import Model
from sparkwide.pipeline import spark_for
from sparkwide.progress import log
from sparkwide.spark import session
from sparkwide.spark.arrow import in_tasks
from sparkwide.storage.location import Location
from sparkwide.training.cluster import preflight
from sparkwide.training.cluster.stage import train

_PACKAGES = ("tensorflow", "keras", "pyarrow", "numpy", "pandas", "petastorm", "xxhash", "tf2onnx", "onnxruntime")
_ROWS, _AGREEMENT = 3001, 1e-3


def doctor(job: Job, spark: SparkSession | None = None) -> list[str]:
    """Tests the cluster with a small made-up job, and returns what it found as lines of text.

    It recognises the platform, and checks the packages, the storage and the task slots that `job` needs. Raises a
    `SparkwideError` that says what is missing. It uses the session `spark`, or else the active one, or a local one.
    """
    with spark_for(job, spark) as spark:
        return _examine(spark, job)


def _examine(spark: SparkSession, job: Job) -> list[str]:
    findings: list[str] = []
    step = partial(_step, findings)
    folder = Location.of(job.workdir) / f"doctor-{uuid.uuid4().hex[:8]}"
    workers = job.train.workers
    try:
        with step("platform") as found:
            known = platforms.recognise(spark.version)
            found.append(f"{known.name}, with Spark {spark.version}. Its page in the manual is {known.page}.md.")
        with step("slots") as found:
            preflight.check_slots(spark, job.train)
            found.append(f"{workers} worker(s) can run at once on {session.master(spark)}")
        with step("executors") as found:
            found += _survey(spark, folder, max(workers, 2))
        with step("encoding") as found:
            rows = _made_up_rows(spark)
            found.append(f"{encode(spark, _trial(job, folder, 1), rows).manifest.rows.read:,} rows")
        with step("one worker") as found:
            alone = _predictions(spark, _trial(job, folder, 1), rows)
            found.append(f"trained on {(folder / 'train.json').read_json()['device']}, and scored")
        if workers > 1:
            with step("collectives") as found:
                difference = np.abs(_predictions(spark, _trial(job, folder, workers), rows) - alone).max()
                if not difference <= _AGREEMENT:
                    raise SparkwideError(
                        f'{workers} workers differ from one by {difference:.1e}. Try train.collectives = "ring".'
                    )
                found.append(f"{workers} workers agree with one to {difference:.0e}")
    except SparkwideError:
        log.warning("What the trial wrote, with its logs, is in %s.", folder)
        raise
    folder.delete()
    log.info("The cluster is ready for this job.")
    return findings


@contextmanager
def _step(findings: list[str], name: str) -> Iterator[list[str]]:
    """Hides the stages' log messages during a step, and then shows the findings added to the yielded list."""
    found: list[str] = []
    started, level = time.monotonic(), log.level
    log.setLevel(logging.WARNING)
    try:
        yield found
    except SparkwideError as error:
        raise type(error)(f"{name}: {error}") from None
    finally:
        log.setLevel(level)
    findings += [f"{name}: {line}" for line in found]
    log.info("ok  %-12s %s (%.0f s)", name, f"\n{'':17}".join(found), time.monotonic() - started)


def _survey(spark: SparkSession, folder: Location, tasks: int) -> list[str]:
    reports = in_tasks(spark, tasks, partial(_look_around, str(folder)))
    own = _versions()
    for report in reports:
        for name, version in report["versions"].items():
            if version is None:
                raise JobError(f"{report['host']} lacks {name}. {platforms.how_to_install(name)}")
            if version != (own[name] or version):
                raise JobError(
                    f"{report['host']} has {name} {version}, and the driver {own[name]}. Ship one environment to all."
                )
        if not (folder / report["token"]).exists():
            raise JobError(
                f"The driver cannot see what {report['host']} wrote to the workdir. "
                f"Use shared storage, such as {platforms.recognise(spark.version).storage}."
            )
    machines = {f"{report['host']}: {report['machine']}; reads and writes the workdir" for report in reports}
    return [", ".join(f"{name} {version}" for name, version in reports[0]["versions"].items()), *sorted(machines)]


def _look_around(folder: str) -> dict[str, Any]:
    token = uuid.uuid4().hex
    (Location(folder) / token).write_bytes(b"")
    machine = f"{host.cores()} cores, {host.readable_bytes(host.memory_bytes())}, {len(host.gpu_memory_bytes())} GPU(s)"
    return {"host": socket.gethostname(), "token": token, "versions": _versions(), "machine": machine}


def _versions() -> dict[str, str | None]:
    # Of two copies, the first on the path counts. A platform may ship TensorFlow as tensorflow-cpu.
    found = reversed(list(metadata.distributions()))
    installed = {(x.name or "").lower().replace("_", "-").removesuffix("-cpu"): x.version for x in found}
    own = {
        "python": ".".join(platform.python_version_tuple()[:2]),
        "sparkwide": __version__,
        "spark": pyspark.__version__,
    }
    return own | {name: installed.get(name) for name in _PACKAGES}


def _made_up_rows(spark: SparkSession) -> DataFrame:
    return spark.range(_ROWS).selectExpr(
        "id", "id % 7 AS a", "id % 101 AS b", "id % 7 + pmod(hash(id), 5) > 5 AS label"
    )


def _trial(job: Job, folder: Location, workers: int) -> Job:
    machinery = job.train.machinery() | {"workers": workers, "restarts": 0, "timeout": min(job.train.timeout, 60)}
    return Job.of(
        workdir=str(folder),
        label={"column": "label"},
        features=[{"columns": ["a", "b"], "buckets": 1000}],
        model={"embedding_dim": 4, "hidden": [8]},
        train=machinery | {"epochs": 1, "batch_size": 128},
    )


def _predictions(spark: SparkSession, job: Job, rows: DataFrame) -> np.ndarray:
    scored = Model(train(spark, job, force=True)).transform(rows.coalesce(1))
    return np.array([row["prediction"] for row in sorted(scored.select("id", "prediction").collect())])
