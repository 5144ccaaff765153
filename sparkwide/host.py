"""What this machine has, and how a process uses it."""

import gc
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

# A step, or a batch, allocates and frees the same large buffers again and again. Left to itself glibc hands them back
# to the kernel each time, and faulting them in again takes a third of the work. Huge pages speed up the tables.
_MALLOC = ("hugetlb=1", "mmap_max=0", "arena_max=1", f"trim_threshold={1 << 30}")
ALLOCATOR = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{x}" for x in _MALLOC)}
"""For the environment of a process that does such work."""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory_bytes() -> int:
    """The machine's, or its container's limit if that is lower."""
    limits = [psutil.virtual_memory().total]
    for file in _memory_limit_files():
        with suppress(OSError, ValueError):
            limits.append(int(file.read_text()))
    return min(limits)


def _memory_limit_files(groups: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> list[Path]:
    """Of this process's control group and those above it, in version 2 and version 1 of their layout."""
    files, lines = [], groups.read_text().splitlines() if groups.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers or "memory" in controllers.split(","):
            folder, name = (root / "memory", "memory.limit_in_bytes") if controllers else (root, "memory.max")
            own = Path(path.lstrip("/"))
            files += [folder / group / name for group in (own, *own.parents)]
    return files


def gpu_memory_bytes() -> list[int]:
    """Of each NVIDIA GPU; empty where there is no driver."""
    try:
        command = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
        return [int(megabytes) << 20 for megabytes in subprocess.check_output(command, timeout=30).split()]
    except (OSError, ValueError, subprocess.SubprocessError):
        return []


@contextmanager
def importing(without: Iterable[str] = ()) -> Iterator[None]:
    """For TensorFlow, whose many lasting objects the garbage collector would search again and again.

    The packages `without` seem absent meanwhile.
    """
    was_enabled, hidden = gc.isenabled(), [name for name in without if name not in sys.modules]
    gc.disable()
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
        if was_enabled:
            gc.enable()


def readable_bytes(count: float) -> str:
    unit, size = next((unit, size) for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 0)) if count >= size)
    return f"{count / (size or 1e3):,.1f} {unit}"
