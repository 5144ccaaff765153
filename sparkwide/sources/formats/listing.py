"""Turns a source's paths into files."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from sparkwide.config.source import Source
from sparkwide.errors import NoFiles, NoRows
from sparkwide.sources.formats import content, tables
from sparkwide.storage.location import File, Location

PADDLE_SIZES = "data.meta.txt"

_WILDCARD = re.compile(r"[*?\[{]")
_SIDE_FILE = re.compile(
    r"""(?ix) .* ( \._COPYING_ | _\$folder\$ | \.(crc|md5|sha1|sha256|checksum) | :Zone\.Identifier | ~ )
    | .* \.metadata | [0-9a-f-]{36}-manifest\.csv  # Athena's
    | ~\$.* | thumbs\.db | desktop\.ini | (readme|license)(\.(md|txt|rst))? | data\.meta\.txt"""
)
_ALTERNATIVES = re.compile(r"\{([^{}]*)\}")


def files_at(path: str) -> list[File]:
    """Returns the data files that a file path, folder or glob stands for."""
    location = Location.of(path)
    matches = [location] if location.exists() else list(_glob(location))
    if not matches:
        raise NoFiles(f"No file matches {location}. Check the path.")
    files, listed = [], []
    for match in matches:
        listed += (found := match.files())
        files += [
            x for x in found if x.location == match or all(map(_is_data, x.location.relative_to(match).split("/")))
        ]
    files = [
        file for file in tables.committed(files, matches, listed) if file.location == location or not _is_manifest(file)
    ]
    if not files:
        raise NoRows(f"{location} holds no data files. Names that start with _ or . are passed over.")
    return files


def common_folder(source: Source) -> Location:
    """Returns the deepest location that all of the source's paths share, up to any glob. Partitions lie below it."""
    shared = []
    for names in zip(*(_fixed_part(Location.of(path)).uri.split("/") for path in source.path), strict=False):
        if len(set(names)) > 1:
            break
        shared.append(names[0])
    return Location("/".join(shared))


def _is_data(name: str) -> bool:
    hidden = name.startswith(".") or (name.startswith("_") and "=" not in name)
    return not (hidden or _SIDE_FILE.fullmatch(name))


def _is_manifest(file: File) -> bool:
    """Returns whether the file is Redshift's manifest, which lists the files that it unloaded."""
    if not file.location.name.endswith(("manifest", "manifest.json")):
        return False
    with content.opened(file.location) as stream:
        return bool(re.match(rb'\s*\{\s*"entries"\s*:', stream.read(256)))


def _fixed_part(pattern: Location) -> Location:
    """Drops the last parts of a glob until the rest has no wildcard or exists as it is written."""
    while _WILDCARD.search(pattern.uri) and not pattern.exists():
        pattern = pattern.parent
    return pattern


def _glob(pattern: Location) -> Iterator[Location]:
    if choice := _ALTERNATIVES.search(pattern.uri):
        for option in choice[1].split(","):
            yield from _glob(Location(pattern.uri.replace(choice[0], option, 1)))
    elif (folder := _fixed_part(pattern)) != pattern:
        yield from _matches_below(folder, pattern.relative_to(folder).split("/"))
    elif pattern.exists():
        yield pattern


def _matches_below(place: Location, patterns: list[str]) -> Iterator[Location]:
    if not patterns:
        yield place
    elif place.is_folder():
        first, *rest = patterns
        if first == "**":
            yield from _matches_below(place, rest)
        for child in place.children():
            if child.name == first or (_is_data(child.name) and fnmatchcase(child.name, first)):
                yield from _matches_below(child, patterns if first == "**" else rest)
