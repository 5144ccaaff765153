"""Reports this machine's cores, memory and GPUs, and tunes how a process allocates memory and imports modules."""

import gc
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

# Each step or batch allocates and frees the same large buffers. By default glibc returns them to the kernel every time,
# and the page faults from getting them back take a third of the work. Huge pages speed up access to the tables.
_MALLOC = ("hugetlb=1", "mmap_max=0", "arena_max=1", f"trim_threshold={1 << 30}")
ALLOCATOR = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{x}" for x in _MALLOC)}
"""The environment variables that make glibc keep freed buffers, for a process that works through batches."""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory_bytes() -> int:
    """Returns the machine's memory, or the container's memory limit if that is lower."""
    limits = [psutil.virtual_memory().total]
    for file in _memory_limit_files():
        with suppress(OSError, ValueError):
            limits.append(int(file.read_text()))
    return min(limits)


def spare_bytes() -> int:
    """Returns the memory that this process can surely add. Under YARN that is none, as its limit cannot be seen."""
    own = psutil.Process().memory_info().rss
    return 0 if "CONTAINER_ID" in os.environ else int(min(psutil.virtual_memory().available, memory_bytes() - own))


def _memory_limit_files(groups: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> list[Path]:
    """Returns the memory limit files of this process's control group and its ancestors, for cgroup v2 and v1."""
    files, lines = [], groups.read_text().splitlines() if groups.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers or "memory" in controllers.split(","):
            folder, name = (root / "memory", "memory.limit_in_bytes") if controllers else (root, "memory.max")
            own = Path(path.lstrip("/"))
            files += [folder / group / name for group in (own, *own.parents)]
    return files


def gpu_memory_bytes() -> list[int]:
    """Returns the memory of each NVIDIA GPU, or an empty list if there is no driver."""
    try:
        command = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
        return [int(megabytes) << 20 for megabytes in subprocess.check_output(command, timeout=30).split()]
    except (OSError, ValueError, subprocess.SubprocessError):
        return []


@contextmanager
def importing(without: Iterable[str] = ()) -> Iterator[None]:
    """Pauses the garbage collector during a heavy import, and hides the packages named in `without` meanwhile.

    TensorFlow creates many long-lived objects, which the collector would otherwise scan again and again.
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
