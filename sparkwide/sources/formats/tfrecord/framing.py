"""Reads and writes TFRecord's framing. A record is its length, a checksum of that, its bytes, and their checksum."""

import struct
from collections.abc import Iterator
from itertools import count

import google_crc32c

from sparkwide.errors import DataError
from sparkwide.sources.formats import content, packing
from sparkwide.storage.location import File, Location

MAX_RECORD = 256 << 20

_LENGTH = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")
_HEADER_SIZE = _LENGTH.size + _CHECKSUM.size


def framed(record: bytes) -> bytes:
    length = _LENGTH.pack(len(record))
    return length + _checksum(length) + record + _checksum(record)


def records(file: File) -> Iterator[bytes]:
    """Yields the records of a plain or gzip file. Damage is an error, since the records after it cannot be found."""
    location = file.location
    # No checksum reveals a file that is truncated between two records, so its size is checked too.
    with content.as_listed(file), content.opened(location, _packing(location)) as stream:
        for number in count(1):
            if not (header := stream.read(_HEADER_SIZE)):
                return
            if len(header) < _HEADER_SIZE:
                raise _damaged(location, number, "is cut short")
            if not _is_header(header):
                raise _damaged(location, number, "has a bad checksum")
            (length,) = _LENGTH.unpack_from(header)
            if length > MAX_RECORD:
                raise DataError(f"{location} has a record of {length:,} bytes. The limit is {MAX_RECORD:,}.")
            record, checksum = stream.read(length), stream.read(_CHECKSUM.size)
            if len(checksum) < _CHECKSUM.size:
                raise _damaged(location, number, "is cut short")
            if checksum != _checksum(record):
                raise _damaged(location, number, "has a bad checksum")
            yield record


def resembles(location: Location) -> bool:
    with content.opened(location, _packing(location)) as stream:
        return _is_header(stream.read(_HEADER_SIZE))


def _packing(location: Location) -> str:
    """Returns ".gz" if the content is gzip, and otherwise "". TensorFlow compresses under any file name."""
    with content.opened(location, "") as stream:
        start = stream.read(_HEADER_SIZE)
    return ".gz" if start.startswith(packing.GZIP) and not _is_header(start) else ""


def _is_header(header: bytes) -> bool:
    return header[_LENGTH.size :] == _checksum(header[: _LENGTH.size])


def _checksum(data: bytes) -> bytes:
    """Returns the data's CRC-32C, masked as TensorFlow masks it."""
    crc = google_crc32c.value(data)
    return _CHECKSUM.pack(((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _damaged(location: Location, number: int, fault: str) -> DataError:
    return DataError(f"{location} {fault} at record {number:,}. Copy or write the TFRecord file again.")
