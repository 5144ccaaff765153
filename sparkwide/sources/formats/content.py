"""Opens and inspects files without Spark."""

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
    """Opens a file as a stream, decompressed according to its name's suffix, or to `suffix` if that is given."""
    with blaming(location), location.open() as file:
        yield packing.unpacked(file, packing.suffix_of(location.name) if suffix is None else suffix)


@contextmanager
def as_listed(file: File, *, may_grow: bool = False) -> Iterator[pa.NativeFile]:
    """Opens a file without decompressing it, and raises an error if its size has changed since it was listed.

    With `may_grow`, a file that has grown is accepted.
    """
    with blaming(file.location), file.location.open() as stored:
        if stored.size() < file.size or (stored.size() > file.size and not may_grow):
            raise DataError(f"{file.location} changed while the job ran. Run it again.")
        yield stored


@contextmanager
def blaming(location: Location) -> Iterator[None]:
    """Turns a failure to read into a DataError that names the file."""
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"{location} cannot be read: {str(error).strip().rstrip('.')}.") from None


def head(location: Location, size: int) -> bytes:
    """Returns the first `size` bytes of a text file, and raises an error if it is in a known binary format."""
    with opened(location) as stream:
        start = stream.read(size)
    if remark := packing.other_than_text(start[:4096]):
        raise DataError(f"{location} is {remark}")
    return start


def line_too_long(location: Location) -> DataError:
    return DataError(f"{location} has a line of more than {MAX_LINE >> 20} MiB. Check input.format.")


def written(files: Sequence[File]) -> Sequence[File]:
    """Returns the files without the empty ones that Hive leaves for tasks with no rows, unless that leaves none.

    Hive's have no extension. An empty file with an extension has lost its content, so it is kept to be reported.
    """
    return [file for file in files if file.size or "." in file.location.name] or files


def for_each(files: Iterable[T], look: Callable[[T], R]) -> list[R]:
    """Returns `look(file)` for each file, in parallel, since an object store is slow to answer each request."""
    pool = ThreadPoolExecutor(16)
    try:
        return list(pool.map(look, files))
    finally:
        pool.shutdown(cancel_futures=True)
