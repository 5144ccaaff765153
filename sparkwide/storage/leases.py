"""Provides leases, which are locks that work on every store, say who holds them, and end with their holder.

A lease is a small file that its holder keeps rewriting. A process that wants one writes its file first and then looks
for others, so if two come at once, at least one sees the other and withdraws. This only requires that the store lists
what has been written.
"""

import fcntl
import os
import random
import re
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import psutil

from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Record

_RENEWED_EVERY_SECONDS, _EXPIRES_AFTER_SECONDS = 5.0, 60.0


class Holder(Record):
    """The process and thread that hold a lease."""

    host: str
    pid_namespace: int
    """The id of the PID namespace, since containers can share a host's name without seeing its processes."""
    pid: int
    started: float
    thread: int
    team: tuple[str, str] | None = None
    """The names of a team and of this member of it. A team's members hold a lease together."""

    @classmethod
    def this(cls, team: tuple[str, str] | None = None) -> "Holder":
        namespace = "/proc/self/ns/pid"
        return cls(
            host=socket.gethostname(),
            pid_namespace=os.stat(namespace).st_ino if os.path.exists(namespace) else 0,
            pid=os.getpid(),
            started=psutil.Process().create_time(),
            thread=threading.get_ident(),
            team=team,
        )

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}, started {datetime.fromtimestamp(self.started, UTC):%F %T} UTC"

    def is_near(self, other: "Holder") -> bool:
        return (self.host, self.pid_namespace) == (other.host, other.pid_namespace)

    def works_with(self, other: "Holder") -> bool:
        if self.team and other.team and self.team[0] == other.team[0] and self.team[1] != other.team[1]:
            return True
        return self.is_near(other) and (self.pid, self.thread) == (other.pid, other.thread)

    def is_running(self) -> bool:
        """Returns whether the holder still runs on this host. A process with another start time only reuses its id."""
        try:
            process = psutil.Process(self.pid)
            return abs(process.create_time() - self.started) < 5 and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False


class Lease:
    """A lock whose files are kept in `folder`, where `name` tells it from other leases."""

    def __init__(self, folder: Location, name: str, team: tuple[str, str] | None = None) -> None:
        self._folder, self._prefix, self._we = folder, f"_lease-{name}-", Holder.this(team)

    @contextmanager
    def shared(self) -> Iterator[None]:
        """Holds the lease for the `with` block, whether or not others hold it too."""
        file, ended = self._folder / (self._prefix + uuid.uuid4().hex[:8]), threading.Event()

        def write() -> None:
            file.write_json(self._we.model_dump() | {"renewed": time.time_ns()})

        def renew() -> None:
            while not ended.wait(_RENEWED_EVERY_SECONDS):
                with suppress(OSError):  # The next renewal may get through.
                    write()

        write()
        (renewing := threading.Thread(target=renew, name="lease", daemon=True)).start()
        try:
            yield
        finally:
            ended.set()
            renewing.join()
            with suppress(OSError):  # A lease that cannot be deleted expires by itself.
                file.delete()

    @contextmanager
    def alone(self, when_held: Callable[[Holder], None] = lambda _: None) -> Iterator[None]:
        """Holds the lease exclusively for the `with` block. The thread that holds it may take it again.

        It waits for any other holder to finish, unless `when_held`, which is called with that holder, raises an error.
        """
        while True:
            if other_holder := self.other_holder():
                time.sleep(random.uniform(0.1, 0.5))  # The other holder may be about to withdraw.
                if self.other_holder() == other_holder:
                    when_held(other_holder)
                continue
            with self.shared():
                if not self.other_holder():
                    yield
                    return
            time.sleep(random.uniform(0, 0.5))

    def other_holder(self) -> Holder | None:
        """Returns another holder that is alive, if there is one. It removes any dead holder's lease that it meets."""
        for file in self._folder.children():
            if re.fullmatch(re.escape(self._prefix) + "[0-9a-f]{8}", file.name):
                with suppress(FileNotFoundError, ValueError):  # The file was just released, or is not a lease.
                    holder = Holder.model_validate(file.read_json())
                    if self._we.works_with(holder):
                        continue
                    if holder.is_running() if self._we.is_near(holder) else _is_renewed(file):
                        return holder
                    file.delete()
        return None


def _is_renewed(file: Location) -> bool:
    """Returns whether a lease is still being renewed.

    It watches the file for a change, since another machine's clock may be off. A lease that is an hour old counts as
    expired without that wait.
    """
    renewed, deadline = file.read_json()["renewed"], time.monotonic() + _EXPIRES_AFTER_SECONDS
    while time.monotonic() < deadline and time.time_ns() - renewed < 3600e9:
        time.sleep(_RENEWED_EVERY_SECONDS / 10)
        if file.read_json()["renewed"] != renewed:
            return True
    return False


@contextmanager
def locked(folder: Location) -> Iterator[None]:
    """Locks a folder for a short step, after waiting until no other process or thread has it locked."""
    if not folder.is_local:
        with Lease(folder, "lock").alone():
            yield
        return
    folder.make_folder()
    descriptor = os.open(folder.path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
