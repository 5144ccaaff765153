"""Computes and verifies checksums of stored files, so that damage is noticed even where a file keeps its size."""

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
    """Returns the XXH3 hash of the file's bytes, in hexadecimal."""
    digest = Digest()
    with file.open() as source:
        while block := source.read(_BLOCK):
            digest.update(block)
            heartbeat()
    return digest.hexdigest()


def checksums(
    folder: Location, root: Location | None = None, heartbeat: Heartbeat = lambda: None, known: Mapping[str, str] = {}
) -> dict[str, str]:
    """Returns the checksum of each file below `folder` that is not hidden, by its path from `root` or `folder`.

    Files whose checksums are `known` are not read.
    """
    files = [file.location for file in folder.files() if not file.location.name.startswith(".")]
    by_path = {file.relative_to(root or folder): file for file in files}
    return {path: known.get(path) or checksum(file, heartbeat) for path, file in by_path.items()} | dict(known)


def damage(root: Location, expected: Mapping[str, str], heartbeat: Heartbeat = lambda: None) -> str | None:
    """Returns a phrase such as "/a/b.npy has changed" for the first file that differs from `expected`, or None."""
    for name, wanted in expected.items():
        if not (file := root / name).exists():
            return f"{file} is missing"
        if checksum(file, heartbeat) != wanted:
            return f"{file} has changed"
    return None


def damage_once(root: Location, expected: Mapping[str, str]) -> str | None:
    """Works like `damage`, but skips unchanged local files that a process on this host has already found intact.

    A stamp file records their inodes and change times, which reveal any later write.
    """
    with ExitStack() as stack:
        try:
            found = [os.stat((root / name).uri) for name in expected] if root.is_local else []
            folder = host_cache() / "verified"
            stack.enter_context(locked(folder))  # Processes that start together wait for the first.
        except OSError:  # A file is gone, or the cache folder cannot be written.
            found = []
        if not found:
            return damage(root, expected)
        digest = Digest(repr([expected, [(x.st_ino, x.st_size, x.st_ctime_ns) for x in found]]).encode()).digest()
        # A fixed number of stamp names bounds the folder. Two bundles that share one are only read more often.
        stamp = folder / str(Digest(repr([root, expected]).encode()).intdigest() % _STAMPS)
        if stamp.exists() and stamp.read_bytes() == digest:
            return None
        if not (how := damage(root, expected)):
            with suppress(OSError):
                stamp.write_bytes(digest)
        return how


def host_cache() -> Location:
    """Returns the cache folder that this user's processes on this host share."""
    default = os.path.join(tempfile.gettempdir(), f"sparkwide-models-{os.getuid()}")
    return Location.of(os.environ.get("SPARKWIDE_CACHE", default))
