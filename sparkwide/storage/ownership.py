"""Tells what sparkwide wrote from what others did. Only the former is ever replaced or removed.

A published folder holds an inventory of its files. A file that stands alone is known by its content.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from sparkwide.errors import JobError
from sparkwide.progress import log
from sparkwide.storage.location import Location
from sparkwide.storage.migrations.inventory import files_from_1

INVENTORY, MANIFEST = "_sparkwide.json", "manifest.json"
SHARED = "_sparkwide-shared"
"""The file that marks a folder as used by other workdirs, so that it stays when its workdir is pruned."""

# Workers write a checkpoint's files in place, so these have no inventory.
_CHECKPOINT = r"step-\d{9,}/(manifest\.json|layers\.npz|changed_rows\.\d+\.npz|[^/]+\.\w+\.\d+\.npy)"
# These belong to the file that they are named after: Hadoop's checksum of it, or a draft that a killed process left.
_COMPANION = re.compile(r"(^|/)\.([^/]+)\.(crc|[0-9a-f]{8})$")
_MADE_BY_FILE_SYSTEMS = re.compile(r"(.*/)?(\.DS_Store|\.nfs[0-9a-f]+)|.*_\$folder\$")
_SIGNS_IN_FILES = {
    "train.json": ('"model_id"', '"resumed_from_step"'),
    "metrics.json": ('"rows"', '"baseline_'),
    "score.json": ('"format_version"', '"drift"'),
    "verdict.json": ('"format_version"', '"findings"'),
    "count.json": ('"format_version"', '"input_rows"'),
    "report.html": ("· sparkwide</title>",),
}

Replaceable = Callable[[Location], bool]
"""A function that says whether a file that sparkwide did not write may be replaced all the same."""


def check(place: Location, manifest: str = MANIFEST, replaceable: Replaceable | None = None) -> None:
    """Refuses a folder or file that could not be replaced without loss to someone else."""
    if stranger := _stranger(place, manifest, replaceable):
        what = "is not sparkwide's" if stranger == place else f"holds {stranger.relative_to(place)!r}"
        raise JobError(
            f"{place} {what}, and sparkwide replaces only what it wrote. Move that away, or write somewhere else."
        )


def remove(folder: Location, manifest: str = MANIFEST) -> None:
    """Removes a folder if sparkwide wrote all of it, and otherwise leaves it and warns. A link is never followed."""
    if stranger := folder if folder.is_link() else _stranger(folder, manifest):
        log.warning("%s stays, since sparkwide did not write %s.", folder, stranger)
    elif folder.exists():
        clear(folder, manifest)
        folder.delete()


def clear(folder: Location, manifest: str, coming: Iterable[str] = ()) -> None:
    """Empties a folder, except for its inventory.

    The inventory is written first and the manifest is deleted next, so whatever a killed process leaves behind is
    recognized as sparkwide's and is not taken for complete.
    """
    write_inventory(folder, manifest, [*files_in(folder), *coming])
    for child in sorted(folder.children(), key=lambda child: child.name != manifest):
        if child.name != INVENTORY:
            child.delete()


def write_inventory(folder: Location, manifest: str, files: Iterable[str]) -> None:
    (folder / INVENTORY).write_json({"manifest": manifest, "files": sorted({*files} - {INVENTORY})})


def record(file: Location) -> None:
    """Adds a file to its folder's inventory, if there is one. Call it before writing into a published folder."""
    if inventory := _inventory(file.parent):
        manifest, files = inventory
        write_inventory(file.parent, manifest, {*files, file.name})


def files_in(folder: Location) -> Iterator[str]:
    """Yields the relative paths of all files below a folder. A link counts as a file, wherever it leads."""
    if not folder.is_local:
        yield from (file.location.relative_to(folder) for file in folder.files())
        return
    with suppress(FileNotFoundError):
        for entry in sorted(os.scandir(folder.path), key=lambda entry: entry.name):
            if entry.is_dir(follow_symlinks=False):
                yield from (f"{entry.name}/{name}" for name in files_in(folder / entry.name))
            else:
                yield entry.name


def _stranger(place: Location, manifest: str, replaceable: Replaceable | None = None) -> Location | None:
    """Returns the first file at or below `place` that sparkwide did not write, or None."""
    signs = _SIGNS_IN_FILES.get(place.name)
    if not place.exists():
        return place if signs and place.is_link() else None
    if not place.is_folder():
        content = place.read_bytes() if signs and not place.is_link() else b""
        return None if signs and all(sign.encode() in content for sign in signs) else place
    if signs:
        return place
    is_ours = _recognizer(place, manifest)
    for name in files_in(place):
        main = _COMPANION.sub(r"\1\2", name)
        known = is_ours(name) or is_ours(main) or main in (INVENTORY, SHARED) or _MADE_BY_FILE_SYSTEMS.fullmatch(name)
        if not (known or (replaceable and replaceable(place / main))):
            return place / name
    return None


def _recognizer(folder: Location, manifest: str) -> Callable[[str], object]:
    if (inventory := _inventory(folder)) and inventory[0] == manifest:  # Another manifest means another kind of output.
        return inventory[1].__contains__
    if pattern := files_from_1(folder, manifest):
        return re.compile(pattern).fullmatch
    return lambda name: re.fullmatch(f"(checkpoints/)?{_CHECKPOINT}", f"{folder.name}/{name}")


def _inventory(folder: Location) -> tuple[str, set[str]] | None:
    """Returns the manifest's name and the files that a folder's inventory lists, or None if it has no valid one."""
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):  # A damaged inventory proves nothing.
        document = (folder / INVENTORY).read_json()
        return document["manifest"], set(document["files"])
    return None
