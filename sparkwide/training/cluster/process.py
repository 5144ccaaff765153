"""Starts each worker as a fresh process, since TensorFlow's cluster must be set up before any of its operations."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from sparkwide.host import ALLOCATOR


class Launch(NamedTuple):
    """The settings that must be known before a worker process starts."""

    log: Path
    threads: int
    gpus: tuple[str, ...] = ()


class Worker(NamedTuple):
    process: subprocess.Popen[bytes]
    events: int
    """The file descriptor from which the worker's events are read."""


_standing_by: dict[Launch, tuple[Worker, ExitStack]] = {}


@contextmanager
def standing_by(launch: Launch) -> Iterator[None]:
    """Starts a worker before its rows are encoded, so that it imports TensorFlow meanwhile."""
    with ExitStack() as ending:
        if launch not in _standing_by:
            _standing_by[launch] = ending.enter_context(_started(launch)), ending
            ending.callback(_standing_by.pop, launch, None)
        yield


@contextmanager
def worker_process(launch: Launch) -> Iterator[Worker]:
    """Yields a worker that was started ahead of time, or else a new one. Its process is killed when the block ends."""
    worker, ending = _standing_by.pop(launch, (None, ExitStack()))
    with ending:
        yield worker or ending.enter_context(_started(launch))


@contextmanager
def _started(launch: Launch) -> Iterator[Worker]:
    launch.log.parent.mkdir(parents=True, exist_ok=True)
    events, their_end = os.pipe()
    with launch.log.open("ab") as output:
        # A preexec_fn would run Python in the forked child, which closes other threads' connections to the JVM.
        process = subprocess.Popen(
            [sys.executable, "-m", "sparkwide.training", str(their_end)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=[their_end],
            env=_environment(launch),
        )
    os.close(their_end)
    try:
        yield Worker(process, events)
    finally:
        process.kill()
        process.communicate()  # This closes the worker's stdin, even if some input is still unwritten.
        os.close(events)


def _environment(launch: Launch) -> dict[str, str]:
    environment = ALLOCATOR | {"TF_CPP_MIN_LOG_LEVEL": "1"} | dict(os.environ)
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))  # This includes whatever --py-files shipped.
    environment["OMP_NUM_THREADS"] = str(launch.threads)
    # Without -Xrs, the JVM that libhdfs starts takes over SIGTERM.
    environment["LIBHDFS_OPTS"] = f"-Xrs {os.environ.get('LIBHDFS_OPTS', '')}"
    environment.pop("TF_CONFIG", None)
    if launch.gpus:
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(_visible(launch.gpus, os.environ.get("CUDA_VISIBLE_DEVICES")))
    return environment


def _visible(addresses: Sequence[str], inherited: str | None) -> list[str]:
    """Translates Spark's GPU addresses into entries of CUDA_VISIBLE_DEVICES.

    If the executor sees only some GPUs, the addresses are indices into those, as in PySpark's distributor.
    """
    allowed = inherited.split(",") if inherited else []
    if all(address.isdigit() and int(address) < len(allowed) for address in addresses):
        return [allowed[int(address)] for address in addresses]
    return list(addresses)
