"""Checksums of stored files, so that damage is noticed even where a file keeps its size."""

from collections.abc import Mapping

import xxhash

from sparkwide.storage.location import Location

_BLOCK = 4 << 20


def checksum(file: Location) -> str:
    """XXH3 of the file's bytes, in hexadecimal."""
    digest = xxhash.xxh3_64()
    with file.open() as source:
        while block := source.read(_BLOCK):
            digest.update(block)
    return digest.hexdigest()


def checksums(folder: Location, root: Location | None = None) -> dict[str, str]:
    """Of every file below `folder`, by its path from `root` (or else from `folder`). Hidden files are left out."""
    files = [file.location for file in folder.files() if not file.location.name.startswith(".")]
    return {file.relative_to(root or folder): checksum(file) for file in files}


def damage(root: Location, expected: Mapping[str, str]) -> str | None:
    """Words such as "/a/b.npy has changed" for the first file that differs from `expected`. None if all are sound."""
    for name, wanted in expected.items():
        if not (file := root / name).exists():
            return f"{file} is missing"
        if checksum(file) != wanted:
            return f"{file} has changed"
    return None
