"""Copies a remote bundle once to each host, because TensorFlow and memory maps need local files."""

import fcntl
import os
import weakref
from contextlib import suppress

from sparkwide.errors import DataError
from sparkwide.models.bundle import STATE, Bundle, BundleManifest
from sparkwide.storage.checksums import host_cache
from sparkwide.storage.location import Location
from sparkwide.storage.publishing import locked

KEPT_COPIES = 4


def on_this_host(bundle: Bundle) -> Bundle:
    """Returns a verified local bundle, which is a cached copy if `bundle` is remote.

    A copy lacks the optimizer's state. It is not evicted as long as the returned object lives.
    """
    if bundle.root.is_local:
        bundle.verify()
        return bundle
    with locked(cache := host_cache()):
        copy = Bundle(cache / bundle.model_id, bundle.manifest)
        try:
            copy.verify()
        except DataError:  # The copy is not here yet, or it has been damaged.
            _fetch(bundle, copy)
        in_use = os.open(copy.root.path, os.O_RDONLY)
        weakref.finalize(copy, os.close, in_use)
        fcntl.flock(in_use, fcntl.LOCK_SH)
        os.utime(in_use)
        _evict(cache)
    return copy


def _fetch(bundle: Bundle, copy: Bundle) -> None:
    bundle.verify()
    for name in (BundleManifest.FILE, *bundle.manifest.scoring_files):
        (bundle.root / name).copy_to(copy.root / name)
    try:
        copy.verify()
    except DataError:
        bundle.verify(whole=True)  # If the source is damaged, this names the file there and not its copy.
        raise


def _evict(cache: Location) -> None:
    """Removes the least recently used copies, unless a process is using them."""
    copies = sorted(filter(_is_copy, cache.children()), key=lambda folder: os.stat(folder.path).st_mtime_ns)
    for folder in copies[:-KEPT_COPIES]:
        descriptor = os.open(folder.path, os.O_RDONLY)
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            folder.delete()
        os.close(descriptor)


def _is_copy(folder: Location) -> bool:
    """Returns whether the cache made this folder. A user's bundle has optimizer state or is not named by its id."""
    with suppress(DataError, OSError):
        manifest = BundleManifest.find(folder)
        return bool(manifest and manifest.model_id == folder.name and not (folder / STATE).exists())
    return False
