"""Carries messages, training progress and failures from the stages and workers to the user."""

import json
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, NamedTuple

from sparkwide import errors

log = logging.getLogger("sparkwide")


class Progress(NamedTuple):
    step: int
    total_steps: int
    epoch: int
    loss: float
    rows_per_second: float
    seconds_left: float | None
    """The estimated time until the last step. Training may stop earlier."""

    @property
    def figures(self) -> str:
        left = "" if self.seconds_left is None else f"  {timedelta(seconds=round(self.seconds_left))} left"
        return f"loss {self.loss:.4f}  {self.rows_per_second:,.0f} rows/s{left}"

    def __str__(self) -> str:
        return f"epoch {self.epoch}  step {self.step:,}/{self.total_steps:,}  {self.figures}"


class Failure(NamedTuple):
    """The reason why a worker ended, in a form that can be sent to another process."""

    kind: str
    """The name of a sparkwide error class, "crash" for any other exception, or "lost" if the worker died or hung."""
    message: str
    echo: bool = False
    """Whether this failure may only be a consequence of another worker's failure."""

    @classmethod
    def of(cls, error: Exception, echo: bool = False) -> "Failure":
        if isinstance(error, errors.SparkwideError):
            return cls(type(error).__name__, str(error))
        cause = str(error).strip().rpartition("\n\n")[2]  # TensorFlow puts a stack trace before the cause.
        return cls("lost" if echo else "crash", f"{type(error).__name__}: {cause:.1000}", echo)

    def error(self) -> errors.SparkwideError:
        return getattr(errors, self.kind, errors.TrainingError)(self.message)


class Listener:
    """Receives messages and progress, and sends them to the logger `sparkwide`."""

    def say(self, line: str) -> None:
        log.info(line)

    def progress(self, progress: Progress) -> None:
        log.debug("%s", progress, extra={"progress": progress})

    def heartbeat(self) -> None:
        """Signals that the work has advanced, so that it does not count as hung."""

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Marks a wait for another worker as no hang. That worker's supervisor will notice if it hangs."""
        yield


class Silent(Listener):
    """Drops messages and progress. All replicas but the first use it, since the first reports for them."""

    def __init__(self, heartbeat: Callable[[], None]) -> None:
        self.heartbeat = heartbeat  # type: ignore[method-assign]

    def say(self, line: str) -> None:
        pass

    def progress(self, progress: Progress) -> None:
        pass


class Pipe(Listener):
    """Sends a worker's events to its supervisor, as one JSON object per line, with a heartbeat twice a second."""

    def __init__(self, descriptor: int) -> None:
        self._file, self._lock = os.fdopen(descriptor, "w"), threading.Lock()
        self._heartbeats = self._waiting = 0
        self._latest: Progress | None = None
        self.failed = False
        threading.Thread(target=self._beat, daemon=True).start()

    def say(self, line: str) -> None:
        self._send(say=line)

    def progress(self, progress: Progress) -> None:
        self._latest = progress

    def heartbeat(self) -> None:
        self._heartbeats += 1

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self._waiting += 1
        yield
        self._waiting -= 1

    def fail(self, failure: Failure) -> None:
        self.failed = True
        self._send(failure=failure)

    def _beat(self) -> None:
        while True:
            self._heartbeats += self._waiting
            self._send(heartbeats=self._heartbeats, progress=self._latest)
            time.sleep(0.5)

    def _send(self, **event: Any) -> None:
        with self._lock, suppress(BrokenPipeError):
            print(json.dumps(event), file=self._file, flush=True)
