"""Checksums of stored files, so that damage is noticed even where a file keeps its size."""

import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress

import xxhash

from sparkwide.storage.location import Location
from sparkwide.storage.publishing import locked

Digest = xxhash.xxh3_64
Heartbeat = Callable[[], None]

_BLOCK = 4 << 20
_STAMPS = 4096


def checksum(file: Location, heartbeat: Heartbeat = lambda: None) -> str:
    """XXH3 of the file's bytes, in hexadecimal."""
    digest = Digest()
    with file.open() as source:
        while block := source.read(_BLOCK):
            digest.update(block)
            heartbeat()
    return digest.hexdigest()


def checksums(folder: Location, root: Location | None = None, heartbeat: Heartbeat = lambda: None) -> dict[str, str]:
    """Of every file below `folder`, by its path from `root` (or else from `folder`). Hidden files are left out."""
    files = [file.location for file in folder.files() if not file.location.name.startswith(".")]
    return {file.relative_to(root or folder): checksum(file, heartbeat) for file in files}


def damage(root: Location, expected: Mapping[str, str], heartbeat: Heartbeat = lambda: None) -> str | None:
    """Words such as "/a/b.npy has changed" for the first file that differs from `expected`. None if all are intact."""
    for name, wanted in expected.items():
        if not (file := root / name).exists():
            return f"{file} is missing"
        if checksum(file, heartbeat) != wanted:
            return f"{file} has changed"
    return None


def damage_once(root: Location, expected: Mapping[str, str]) -> str | None:
    """As `damage`, but local files that any process on this host has found intact are not read until they change.

    A stamp records their inodes and change times, which no write leaves as they were.
    """
    with ExitStack() as stack:
        try:
            found = [os.stat((root / name).uri) for name in expected] if root.is_local else []
            folder = host_cache() / "verified"
            stack.enter_context(locked(folder))  # processes that start together wait for the first
        except OSError:  # a file is gone, or the host lets us write nothing
            found = []
        if not found:
            return damage(root, expected)
        digest = Digest(repr([expected, [(x.st_ino, x.st_size, x.st_ctime_ns) for x in found]]).encode()).digest()
        # Bundles may share a stamp's name, which costs a second reading and bounds the folder.
        stamp = folder / str(Digest(repr([root, expected]).encode()).intdigest() % _STAMPS)
        if stamp.exists() and stamp.read_bytes() == digest:
            return None
        if not (how := damage(root, expected)):
            with suppress(OSError):
                stamp.write_bytes(digest)
        return how


def host_cache() -> Location:
    """The folder that this user's processes on this host share."""
    default = os.path.join(tempfile.gettempdir(), f"sparkwide-models-{os.getuid()}")
    return Location.of(os.environ.get("SPARKWIDE_CACHE", default))
