"""Gives a worker its assignment, passes on what it says, and notices when it dies or hangs."""

import json
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from sparkwide.progress import Failure, Listener, Progress
from sparkwide.training.cluster.process import Launch, worker_process
from sparkwide.training.plan import Assignment

Order = Literal["stop", "abort"] | None
"""An order to a worker: "stop" has it save and stop, and "abort" ends it at once because another has failed."""

_STARTUP_SECONDS = 120
_SILENT_SECONDS = 5  # A worker that has been silent for this long when another one fails is the likelier cause.


def supervise(assignment: Assignment, listener: Listener, orders: Callable[[], Order], log: Path) -> Failure | None:
    """Runs a worker process until it ends, and returns its failure, or None if it has none to report."""
    launch = Launch(log, assignment.threads, tuple(assignment.gpus))
    with worker_process(launch) as (process, events):
        assert process.stdin
        with suppress(BrokenPipeError):  # The worker has died, and its exit status will say how.
            process.stdin.write(assignment.model_dump_json().encode() + b"\n")
            process.stdin.flush()
        failure = _watch(process, events, assignment.job.train.timeout, listener, orders)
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
            return failure  # Whoever gave the order has a failure to report.
        if order == "stop" and heard > started:  # A worker that has sent an event is ready to handle the signal.
            process.terminate()
        # This limit comes later, so that a frozen worker is blamed before those that wait for it.
        if now - moved > allowed + 3:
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
