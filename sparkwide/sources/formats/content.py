"""Looks into files without Spark."""

import io
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import BinaryIO, TypeVar

import pyarrow as pa

from sparkwide.errors import DataError
from sparkwide.storage.location import File, Location

T = TypeVar("T")
R = TypeVar("R")

MAX_LINE = 16 << 20
GZIP = b"\x1f\x8b\x08"

_OTHER_PACKING = {
    b"PK\x03\x04": "a zip archive or a workbook",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ": "xz",
}


@contextmanager
def opened(location: Location, *, gzipped: bool | None = None) -> Iterator[BinaryIO]:
    """A file's content as a stream. Unless told, it goes by the name to unpack gzip, as Spark does."""
    if gzipped is None:
        gzipped = location.name.endswith(".gz")
    with blaming(location), location.open() as file:
        yield io.BufferedReader(pa.CompressedInputStream(file, "gzip") if gzipped and file.size() else file)


def is_packed(location: Location) -> bool:
    return location.name.endswith(".gz")


@contextmanager
def as_listed(file: File, *, may_grow: bool = False) -> Iterator[pa.NativeFile]:
    """A file's stored bytes, provided that it has kept its size since it was listed."""
    with blaming(file.location), file.location.open() as stored:
        if stored.size() < file.size or (stored.size() > file.size and not may_grow):
            raise DataError(f"{file.location} changed while the job ran. Run it again.")
        yield stored


@contextmanager
def blaming(location: Location) -> Iterator[None]:
    """Reports a failure to read as a fault of the file."""
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"{location} cannot be read: {str(error).strip().rstrip('.')}.") from None


def head(location: Location, size: int) -> bytes:
    """The start of a text file that Spark is to read."""
    with opened(location) as stream:
        start = stream.read(size)
    if start.startswith(GZIP):
        raise DataError(f"{location} is compressed with gzip. Give it a name that ends in .gz.")
    for magic, packing in _OTHER_PACKING.items():
        if start.startswith(magic):
            raise DataError(f"{location} is {packing}, not text. Unpack or export it; gzip is read as it is.")
    return start


def lines(location: Location, encoding: str = "utf-8") -> Iterator[str]:
    """Each line without its end, which is LF, CRLF or CR as in Spark."""
    with opened(location) as stream:
        text = io.TextIOWrapper(stream, encoding, errors="replace")
        line = text.readline(MAX_LINE + 1).removeprefix("\ufeff")
        while line:
            if len(line) > MAX_LINE:
                raise line_too_long(location)
            yield line.removesuffix("\n")
            line = text.readline(MAX_LINE + 1)


def line_too_long(location: Location) -> DataError:
    return DataError(f"{location} has a line of more than {MAX_LINE >> 20} MiB. Check input.format.")


def for_each(files: Iterable[T], look: Callable[[T], R]) -> list[R]:
    """Looks at many files at once, since an object store takes long to answer each request."""
    pool = ThreadPoolExecutor(16)
    try:
        return list(pool.map(look, files))
    finally:
        pool.shutdown(cancel_futures=True)
