"""Output is whole or absent: it is written aside, and takes its place in one step where the store allows."""

import ctypes
import fcntl
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from sparkwide.storage.location import Location

_ABANDONED_AFTER_SECONDS = 24 * 3600
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def publishing(target: Location, manifest: str = "manifest.json", aside: Location | None = None) -> Iterator[Location]:
    """Yields an empty draft folder, which replaces `target` if the block ends without an error.

    The draft lies in `aside`, by default beside the target, under a name that Spark and pyarrow pass over.
    """
    prefix = f"_draft-{target.name.replace('=', '-')}-"
    aside = aside or target.parent
    _remove_abandoned(aside, prefix)
    draft = aside / f"{prefix}{int(time.time())}-{uuid.uuid4().hex[:8]}"
    draft.make_folder()
    try:
        yield draft
        target.parent.make_folder()
        with locked(target.parent):
            if target.renames_folders:
                _swap(draft, target)
            else:
                _move_manifest_last(draft, target, manifest)
    finally:
        draft.delete()


@contextmanager
def locked(folder: Location) -> Iterator[None]:
    """Keeps out other processes that lock the same local folder. Remote stores offer no lock."""
    if not folder.is_local:
        yield
        return
    folder.make_folder()
    descriptor = os.open(folder.path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _swap(draft: Location, target: Location) -> None:
    if not target.exists():
        draft.move_to(target)
    elif not (target.is_local and _exchange(draft.path, target.path)):
        earlier = Location(f"{draft}-earlier")
        target.move_to(earlier)
        try:
            draft.move_to(target)
        except OSError:
            earlier.move_to(target)
            raise
        earlier.delete()


def _exchange(first: str, second: str) -> bool:
    """Linux swaps two folders atomically, on most of its file systems."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    paths = (_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second))
    return rename is not None and rename(*paths, _RENAME_EXCHANGE) == 0


def _move_manifest_last(draft: Location, target: Location, manifest: str) -> None:
    (target / manifest).delete()
    target.delete()
    names = [file.location.relative_to(draft) for file in draft.files()]
    for name in sorted(names, key=lambda name: name == manifest):
        (draft / name).move_to(target / name)


def _remove_abandoned(folder: Location, prefix: str) -> None:
    """A killed run leaves its draft. A recent one may belong to a run that is still going."""
    for child in folder.children():
        started = child.name.removeprefix(prefix).partition("-")[0]
        ours = child.name.startswith(prefix) and started.isdigit()
        if ours and time.time() - int(started) > _ABANDONED_AFTER_SECONDS:
            child.delete()
