"""Finds a file's character set, and decodes its start."""

import codecs

import charset_normalizer

from sparkwide.errors import DataError
from sparkwide.sources.formats import content
from sparkwide.storage.location import Location

UNDECODED = "\ufdd0"
"""Stands for bytes that are invalid in the character set. Unicode keeps it for such uses, so no text holds it."""
MARKING = "sparkwide.marking"
codecs.register_error(MARKING, lambda error: (UNDECODED, error.end))

WIDE = ("utf-16", "utf-32", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
"""A line's end is several bytes in these, so that a file cannot be cut at any byte 10."""


def first_lines(location: Location, size: int, encoding: str | None) -> tuple[str, str]:
    """The whole lines within about `size` bytes, with their character set."""
    while len(start := content.head(location, size)) == size <= content.MAX_LINE:
        if max(start.count(b"\n"), start.count(b"\r")) >= 8:
            break
        size = min(4 * size, content.MAX_LINE + 4)
    is_wide = b"\0" in start[: start.find(b"\n") + 2 if b"\n" in start else None]
    if len(start) == size:
        if not (end := max(start.rfind(b"\n"), start.rfind(b"\r")) + 1):
            raise content.line_too_long(location)
        start = start[: end + -end % 4 * is_wide]
    found = _character_set(start, is_wide, "utf-8" if encoding == "utf-8-sig" else encoding)
    text = start.decode(found, MARKING).removeprefix("\ufeff") if found else "\0"
    if not found or "\0" in text.partition("\n")[0] or (encoding and UNDECODED in text):
        raise DataError(f"{location} is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. Set input.encoding.")
    return text, found


def _character_set(start: bytes, is_wide: bool, given: str | None) -> str | None:
    if given and given not in ("utf-16", "utf-32"):  # those two leave the order of bytes open
        return given
    # UTF-8 but for a few bytes is damaged UTF-8: as Windows-1252, all its accents would be wrong.
    readable = start.decode(errors="ignore")
    if not is_wide and len(readable) - len(readable.encode("ascii", "ignore")) >= len(start) - len(readable.encode()):
        return given or "utf-8"
    sets = [name for name in (WIDE if is_wide else ["cp1252"]) if name.startswith(given or "")] or [str(given)]
    best = charset_normalizer.from_bytes(start, cp_isolation=sets, threshold=float("inf")).best()
    return None if best is None else codecs.lookup(best.encoding).name
