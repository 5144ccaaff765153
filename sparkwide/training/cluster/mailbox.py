"""Lets the driver and the tasks of one attempt communicate through small files in the workdir.

Both sides reach the workdir anyway, so this needs no port and no rule in a firewall.
"""

import time
from contextlib import suppress
from dataclasses import dataclass

from sparkwide.errors import DataError, JobError
from sparkwide.progress import Listener, Progress
from sparkwide.storage.location import Location
from sparkwide.training.cluster.supervisor import Order

_KEPT_LINES = 500


@dataclass(frozen=True)
class Mailbox:
    folder: Location

    def give(self, order: Order) -> None:
        (self.folder / "order").write_bytes((order or "").encode())

    def order(self) -> Order:
        with suppress(OSError):
            # libhdfs prints a stack trace for each file that it cannot open, so this checks first.
            if (file := self.folder / "order").exists():
                return "stop" if file.read_bytes() == b"stop" else "abort"
        return None

    def all_gather(self, index: int, count: int, timeout: float, message: str) -> list[str]:
        """Waits for a message from each of `count` tasks and returns them in order, or none if the attempt is over."""
        folder, deadline = self.folder / "arrived", time.monotonic() + timeout
        (folder / str(index)).write_bytes(message.encode())
        while not self.order():
            if (arrived := sum(file.name.isdigit() for file in folder.children())) == count:
                return [(folder / str(task)).read_bytes().decode() for task in range(count)]
            if time.monotonic() > deadline:
                self.give("abort")
                raise JobError(
                    f"train.workers is {count}, but Spark started only {arrived} of them within {timeout:g} seconds. "
                    "Lower train.workers, give the cluster more room, or raise train.timeout."
                )
            time.sleep(0.5)
        return []


class Sender(Listener):
    """Writes a task's messages and progress to a small file, which is rewritten whole as an object store requires."""

    def __init__(self, mailbox: Mailbox, index: int) -> None:
        self._file = mailbox.folder / f"worker-{index}.json"
        self._lines: list[str] = []
        self._latest: Progress | None = None
        self._said, self._sent_at, self._unsent = 0, 0.0, False

    def say(self, line: str) -> None:
        self._lines, self._said, self._unsent = [*self._lines[-_KEPT_LINES:], line], self._said + 1, True

    def progress(self, progress: Progress) -> None:
        self._unsent |= progress != self._latest
        self._latest = progress

    def send(self, interval: float = 1.5) -> None:
        if self._unsent and time.monotonic() - self._sent_at >= interval:
            with suppress(OSError):  # A lost message must not end the training run.
                self._file.write_json({"said": self._said, "lines": self._lines, "progress": self._latest})
                self._sent_at, self._unsent = time.monotonic(), False


class Receiver:
    """Reads the tasks' messages and progress on the driver, and passes them to a listener."""

    def __init__(self, mailbox: Mailbox, listener: Listener) -> None:
        self._folder, self._listener = mailbox.folder, listener
        self._heard: dict[Location, int] = {}

    def receive(self) -> None:
        with suppress(OSError, DataError):
            for file in (file for file in self._folder.children() if file.name.startswith("worker-")):
                news = file.read_json()
                if new := news["said"] - self._heard.get(file, 0):
                    for line in news["lines"][-new:]:
                        self._listener.say(line)
                self._heard[file] = news["said"]
                if news["progress"]:
                    self._listener.progress(Progress(*news["progress"]))
