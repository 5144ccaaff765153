"""Publishes output so that it is either complete or absent.

Output is written to a draft folder, which then replaces the target in one step where the store allows.
"""

import ctypes
import os
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from sparkwide.errors import JobError
from sparkwide.storage import ownership
from sparkwide.storage.leases import Lease, locked
from sparkwide.storage.location import Location

_ABANDONED_AFTER_SECONDS = 24 * 3600
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def publishing(
    target: Location,
    manifest: str = ownership.MANIFEST,
    aside: Location | None = None,
    replaceable: ownership.Replaceable | None = None,
) -> Iterator[Location]:
    """Yields an empty draft folder, which replaces `target` if the block ends without an error.

    It refuses a target that holds someone else's files, or that another run is `reading`. If the target is a link, the
    folder that it leads to is replaced. The draft lies in `aside`, by default beside the target, under a name that
    Spark and pyarrow skip.
    """
    if target.is_link():
        target, aside = target.followed(), None
    check_target(target, manifest, replaceable)
    _check_unread(target)
    prefix = f"_draft-{target.name.replace('=', '-')}-"
    aside = aside or target.parent
    _remove_abandoned(aside, prefix)
    draft = aside / f"{prefix}{int(time.time())}-{uuid.uuid4().hex[:8]}"
    draft.make_folder()
    try:
        yield draft
        ownership.write_inventory(draft, manifest, ownership.files_in(draft))
        with locked(target.parent):
            ownership.check(target, manifest, replaceable)
            _check_unread(target)
            if target.renames_folders:
                _swap(draft, target)
            else:
                _move_manifest_last(draft, target, manifest)
    finally:
        draft.delete()


def check_target(
    target: Location, manifest: str = ownership.MANIFEST, replaceable: ownership.Replaceable | None = None
) -> None:
    """Refuses a target that holds someone else's files. It takes the lock, since another run may be publishing it."""
    if target.exists():
        with locked(target.followed().parent):
            ownership.check(target, manifest, replaceable)


@contextmanager
def reading(folder: Location) -> Iterator[None]:
    """Keeps other runs from replacing a folder until the `with` block ends."""
    with ExitStack() as held:
        if folder.exists():
            with suppress(OSError), locked(folder.followed().parent):  # A reader may have no write permission.
                held.enter_context(_readers(folder).shared())
        yield


def _check_unread(folder: Location) -> None:
    if reader := _readers(folder).other_holder():
        raise JobError(f"{folder} is being read by {reader}. Wait until that ends, or write somewhere else.")


def _readers(folder: Location) -> Lease:
    folder = folder.followed()
    return Lease(folder.parent, f"reading-{folder.name.replace('=', '-')}")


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
    """Swaps two folders atomically and returns whether that worked, as it does on most Linux file systems."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    paths = (_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second))
    return rename is not None and rename(*paths, _RENAME_EXCHANGE) == 0


def _move_manifest_last(draft: Location, target: Location, manifest: str) -> None:
    names = list(ownership.files_in(draft))
    ownership.clear(target, manifest, coming=names)
    for name in sorted(names, key=lambda name: name == manifest):
        (draft / name).move_to(target / name)


def _remove_abandoned(folder: Location, prefix: str) -> None:
    """Removes the drafts that killed runs left. Recent ones stay, since they may belong to a run that is going on."""
    for child in folder.children():
        draft = re.fullmatch(re.escape(prefix) + r"(\d{10})-[0-9a-f]{8}(-earlier)?", child.name)
        if draft and time.time() - int(draft[1]) > _ABANDONED_AFTER_SECONDS:
            child.delete()
