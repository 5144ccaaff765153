"""Looks into files without Spark."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import BinaryIO, TypeVar

import pyarrow as pa

from sparkwide.errors import DataError
from sparkwide.sources.formats import packing
from sparkwide.storage.location import File, Location

T = TypeVar("T")
R = TypeVar("R")

MAX_LINE = 16 << 20


@contextmanager
def opened(location: Location, suffix: str | None = None) -> Iterator[BinaryIO]:
    """A file's content as a stream, unpacked as its name says, or as if that ended in `suffix`."""
    with blaming(location), location.open() as file:
        yield packing.unpacked(file, packing.suffix_of(location.name) if suffix is None else suffix)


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
    """The start of a text file."""
    with opened(location) as stream:
        start = stream.read(size)
    if remark := packing.other_than_text(start[:4096]):
        raise DataError(f"{location} is {remark}")
    return start


def line_too_long(location: Location) -> DataError:
    return DataError(f"{location} has a line of more than {MAX_LINE >> 20} MiB. Check input.format.")


def written(files: Sequence[File]) -> Sequence[File]:
    """Hive leaves an empty file for a task with no rows. One with an extension, though, has lost its content."""
    return [file for file in files if file.size or "." in file.location.name] or files


def for_each(files: Iterable[T], look: Callable[[T], R]) -> list[R]:
    """Looks at many files at once, since an object store takes long to answer each request."""
    pool = ThreadPoolExecutor(16)
    try:
        return list(pool.map(look, files))
    finally:
        pool.shutdown(cancel_futures=True)
