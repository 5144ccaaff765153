"""Turns a source's paths into files."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from sparkwide.config.source import Source
from sparkwide.errors import DataError
from sparkwide.storage.location import File, Location

PADDLE_SIZES = "data.meta.txt"

_WILDCARD = re.compile(r"[*?\[{]")
_ALTERNATIVES = re.compile(r"\{([^{}]*)\}")


def files_at(path: str) -> list[File]:
    """The data files that a file, folder or glob stands for."""
    location = Location.of(path)
    matches = [location] if location.exists() else list(_glob(location))
    if not matches:
        raise DataError(f"No file matches {location}. Check the path.")
    files = [
        file
        for match in matches
        for file in match.files()
        if file.location == match or all(map(_is_data, file.location.relative_to(match).split("/")))
    ]
    if not files:
        raise DataError(f"{location} holds no data files. Names that start with _ or . are passed over.")
    return files


def common_folder(source: Source) -> Location:
    """The deepest place that all of the source's paths spell out. Partition folders lie below it."""
    shared = []
    for names in zip(*(_fixed_part(Location.of(path)).uri.split("/") for path in source.path), strict=False):
        if len(set(names)) > 1:
            break
        shared.append(names[0])
    return Location("/".join(shared))


def _is_data(name: str) -> bool:
    hidden = name.startswith(".") or (name.startswith("_") and "=" not in name)
    return not (hidden or name == PADDLE_SIZES or name.endswith(("._COPYING_", "_$folder$")))


def _fixed_part(pattern: Location) -> Location:
    """Shortens a glob to a place that it names outright: one with no wildcard, or one that exists."""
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
