"""Runs one worker in a fresh process, since TensorFlow's cluster must be set up before any of its operations."""

import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from sparkwide.progress import Failure, Listener, Progress
from sparkwide.training.plan import Assignment

Order = Literal["stop", "abort"] | None
"""Save and stop, or end at once because another worker has failed."""

_STARTUP_SECONDS = 120
_SILENT_SECONDS = 5  # a worker this quiet when another gives up is the likelier cause
_PR_SET_PDEATHSIG = 1

# A step allocates and frees the same large buffers again and again. Left to itself glibc hands them back to
# the kernel each time, and faulting them in again takes a third of the step. Huge pages speed up the tables.
ALLOCATOR = ":".join(
    f"glibc.malloc.{setting}" for setting in ("hugetlb=1", "mmap_max=0", "arena_max=1", f"trim_threshold={1 << 30}")
)


def supervise(assignment: Assignment, listener: Listener, orders: Callable[[], Order], log: Path) -> Failure | None:
    """Returns once the process is gone, with what went wrong."""
    log.parent.mkdir(parents=True, exist_ok=True)
    events, their_end = os.pipe()
    with log.open("ab") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "sparkwide.training", str(their_end)],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=[their_end],
            env=_environment(assignment),
            preexec_fn=_wake_when_orphaned if sys.platform == "linux" else None,
        )
    os.close(their_end)
    with process:
        try:
            assert process.stdin
            process.stdin.write(assignment.model_dump_json().encode() + b"\n")
            process.stdin.flush()
            failure = _watch(process, events, assignment.job.train.timeout, listener, orders)
        finally:
            process.kill()
            os.close(events)
    if failure is None or failure.kind not in ("lost", "crash"):
        return failure
    return failure._replace(message=f"Worker {assignment.index}: {failure.message} (log: {os.uname().nodename}:{log})")


def _watch(
    process: subprocess.Popen[bytes],
    events: int,
    timeout: float,
    listener: Listener,
    orders: Callable[[], Order],
) -> Failure | None:
    failure, unread, heartbeats = None, b"", 0
    started = heard = moved = time.monotonic()
    while True:
        if select.select([events], [], [], 0.5)[0]:
            if not (received := os.read(events, 1 << 16)):
                return failure or _exit_failure(process.wait())
            heard = time.monotonic()
            *lines, unread = (unread + received).split(b"\n")
            for event in map(json.loads, lines):
                if "say" in event:
                    listener.say(event["say"])
                if event.get("progress"):
                    listener.progress(Progress(*event["progress"]))
                if "failure" in event:
                    failure = Failure(*event["failure"])
                if event.get("heartbeats", heartbeats) != heartbeats:
                    heartbeats, moved = event["heartbeats"], heard
        order, now = orders(), time.monotonic()
        allowed = timeout if heartbeats else max(timeout, _STARTUP_SECONDS)
        if now - heard > (_SILENT_SECONDS if order == "abort" and heard > started else allowed):
            return Failure("lost", f"gave no sign of life for {now - heard:.0f} s")
        if order == "abort":
            return failure  # whoever gave the order has one of their own to report
        if order == "stop" and heard > started:  # once it has spoken, it handles the signal
            process.terminate()
        if now - moved > allowed + 3:  # later, so that a frozen worker is blamed before those that wait for it
            process.send_signal(signal.SIGUSR1)
            time.sleep(0.2)
            return Failure(
                "lost",
                f"made no progress for {allowed:g} s (train.timeout); its stacks are in the log",
                echo=True,
            )


def _exit_failure(status: int) -> Failure | None:
    if status >= 0:
        return Failure("lost", f"exited with status {status}") if status else None
    hint = ", perhaps for lack of memory" if -status == signal.SIGKILL else ""
    # TensorFlow aborts its own process when it loses a peer.
    return Failure("lost", f"was killed by {signal.Signals(-status).name}{hint}", echo=-status == signal.SIGABRT)


def _environment(assignment: Assignment) -> dict[str, str]:
    environment = {"GLIBC_TUNABLES": ALLOCATOR, "TF_CPP_MIN_LOG_LEVEL": "1"} | dict(os.environ)
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))  # with whatever --py-files shipped
    environment["OMP_NUM_THREADS"] = str(assignment.threads)
    environment["no_grpc_proxy"] = ",".join(address.rpartition(":")[0] for address in assignment.addresses)
    environment["LIBHDFS_OPTS"] = f"-Xrs {os.environ.get('LIBHDFS_OPTS', '')}"  # or its JVM takes over SIGTERM
    environment.pop("TF_CONFIG", None)
    if assignment.gpus:
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(
            _visible(assignment.gpus, os.environ.get("CUDA_VISIBLE_DEVICES"))
        )
    if interface := assignment.job.train.interface:
        environment["NCCL_SOCKET_IFNAME"] = interface
    return environment


def _visible(addresses: Sequence[str], inherited: str | None) -> list[str]:
    """Where the executor sees only some GPUs, Spark's addresses count within those, as in PySpark's distributor."""
    allowed = inherited.split(",") if inherited else []
    if all(address.isdigit() and int(address) < len(allowed) for address in addresses):
        return [allowed[int(address)] for address in addresses]
    return list(addresses)


def _wake_when_orphaned() -> None:
    """A worker leaves when its stdin closes, which a stopped one would never notice."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGCONT)
