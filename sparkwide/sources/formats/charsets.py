"""Finds a text file's character set, which is that of its byte-order mark, or else `input.encoding`, or else UTF-8.

Bytes that are not UTF-8 could be in any of many character sets, so they stop the job until `input.encoding` says which.
Once it does, bytes that do not fit count as damage, and make their row a bad row.
"""

import codecs
import io
from collections.abc import Iterator

from sparkwide.errors import DataError
from sparkwide.sources.formats import content
from sparkwide.storage.location import Location

UNDECODED = "\ufdd0"
"""The stand-in for bytes that cannot be decoded. Unicode reserves it for internal use, so no text holds it."""
MARKING = "sparkwide.marking"
codecs.register_error(MARKING, lambda error: (UNDECODED, error.end))

# UTF-32 comes first, since its byte-order mark starts like that of UTF-16.
WIDE = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
"""The character sets in which a line ends in several bytes, so that a file cannot be split at any byte 10 (LF)."""

_LIKELY = (
    '"windows-1252" (Western Europe), "windows-1250" (Central Europe), "windows-1251" (Cyrillic), "gbk" or "big5" '
    '(Chinese), "cp932" (Japanese) or "cp949" (Korean)'
)


def of_file(location: Location, given: str | None) -> str:
    return _of_start(location, content.head(location, 512), given)


def first_lines(location: Location, size: int, given: str | None) -> tuple[str, str]:
    """Returns the whole lines in about the first `size` bytes of a file, and the file's character set."""
    while len(start := content.head(location, size)) == size <= content.MAX_LINE:
        if max(start.count(b"\n"), start.count(b"\r")) >= 8:
            break
        size = min(4 * size, content.MAX_LINE + 4)
    encoding = _of_start(location, start, given)
    text = start.decode(encoding, MARKING).removeprefix("\ufeff")
    if len(start) == size:
        if not (end := max(text.rfind("\n"), text.rfind("\r")) + 1):
            raise content.line_too_long(location)
        text = text[:end]
    if UNDECODED in text and not given:
        refuse_undecodable(location, encoding, may_skip=True)
    return text, encoding


def refuse_undecodable(location: Location, encoding: str, *, may_skip: bool = False) -> None:
    """Raises an error for the first line that is not in this character set, if there is one.

    Pass `may_skip` if such a line would be only a bad row once the job named the character set.
    """
    otherwise = f'If it is "{encoding}" with damaged rows, set that' if may_skip else "If it is right, mend the line"
    for number, line in enumerate(lines(location, encoding), 1):
        if UNDECODED in line:
            raise DataError(
                f"{location}, line {number}, has bytes that are not {encoding}. Set input.encoding to the file's "
                f"character set, such as {_LIKELY}. {otherwise}."
            )


def damage(encoding: str) -> str:
    """Returns the problem text for a row whose bytes do not fit the job's character set."""
    return f"has bytes that are not {encoding} (see input.encoding)"


def lines(location: Location, encoding: str = "utf-8") -> Iterator[str]:
    """Yields each line without its ending, which may be LF, CRLF or CR, as in Spark."""
    with content.opened(location) as stream:
        text = io.TextIOWrapper(stream, encoding, MARKING)
        line = text.readline(content.MAX_LINE + 1).removeprefix("\ufeff")
        while line:
            if len(line) > content.MAX_LINE:
                raise content.line_too_long(location)
            yield line.removesuffix("\n")
            line = text.readline(content.MAX_LINE + 1)


def spark_line_end(encoding: str) -> dict[str, str]:
    """Returns the reader option that lets Spark split a file into lines before it has decoded them."""
    return {"lineSep": "\n".encode(encoding).decode()} if encoding in WIDE else {}


def _of_start(location: Location, start: bytes, given: str | None) -> str:
    for marked in ("utf-8", *WIDE):
        if start.startswith("\ufeff".encode(marked)):
            return marked
    has_zeros = b"\0" in start[: start.find(b"\n") + 2 if b"\n" in start else None]
    if given in ("utf-16", "utf-32") or (has_zeros and given not in WIDE):
        raise DataError(
            f"{location}, line 1, is not UTF-8, and has no byte-order mark to say what it is. "
            'Set input.encoding to "utf-16-le" or "utf-16-be" if it is text, or else check input.format.'
        )
    return "utf-8" if given in (None, "utf-8-sig") else str(given)
