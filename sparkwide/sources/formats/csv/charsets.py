"""Finds a file's character set, and decodes its start."""

import codecs
import re

from sparkwide.errors import DataError
from sparkwide.sources.formats import content
from sparkwide.storage.location import Location

# The UTF-32 marks come first, since one of them starts as a UTF-16 mark does.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_JAVA_NAMES = {
    "mac-roman": "x-MacRoman",
    "cp932": "windows-31j",
    "cp949": "x-windows-949",
    "euc_kr": "EUC-KR",
}


def first_lines(location: Location, size: int, encoding: str | None) -> tuple[str, str]:
    """The whole lines within about `size` bytes, each ended by LF, and their character set."""
    while True:
        start = content.head(location, size)
        whole = len(start) < size
        text, found = _decode(location, start, whole, encoding)
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if whole:
            return text, found
        if text.count("\n") >= 8 or size > content.MAX_LINE:
            break
        size = min(4 * size, content.MAX_LINE + 1)
    if "\n" not in text:
        raise content.line_too_long(location)
    return text[: text.rindex("\n") + 1], found


def is_wide(encoding: str) -> bool:
    """Whether a line's end is more than one byte, so that Hadoop cannot find it."""
    return encoding.startswith(("utf-16", "utf-32"))


def java_name(encoding: str) -> str:
    return _JAVA_NAMES.get(encoding) or re.sub(r"-(?=[lb]e$)", "", encoding).replace("iso8859", "iso-8859")


def _decode(location: Location, start: bytes, whole: bool, given: str | None) -> tuple[str, str]:
    evident = next((name for mark, name in _MARKS.items() if start.startswith(mark)), None) or _by_zeros(start)
    if given in (None, "utf-8-sig") or (evident and evident.startswith(str(given))):
        given = evident or (given and "utf-8")
    # UTF-8 but for a few bytes is damaged UTF-8: as Windows-1252, all its accents would be wrong.
    readable = start.decode(errors="ignore")
    mostly_utf8 = len(readable) - len(readable.encode("ascii", "ignore")) > len(start) - len(readable.encode())
    if mostly_utf8 and not given:
        return start.decode(errors="surrogateescape"), "utf-8"
    for encoding in [given] if given else ["utf-8", "cp1252"]:
        try:
            text = codecs.getincrementaldecoder(encoding)().decode(start, final=whole)
        except UnicodeError:
            continue
        if "\0" not in text.partition("\n")[0]:
            return text.removeprefix("\ufeff"), encoding
    raise DataError(f"{location} is not text in {given or 'UTF-8 or Windows-1252'}. Set input.encoding.")


def _by_zeros(start: bytes) -> str | None:
    """UTF-16 with no mark shows in the zero half of each ASCII character."""
    even, odd = start[0:400:2], start[1:400:2]
    if odd.count(0) > len(odd) / 2 > even.count(0):
        return "utf-16-le"
    return "utf-16-be" if even.count(0) > len(even) / 2 > odd.count(0) else None
