"""Decompresses files. As in Spark and Hive, the suffix of a file's name says how it is compressed."""

import io
import re
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa

GZIP = b"\x1f\x8b\x08"
SUFFIXES = (".gz", ".bz2", ".zst", ".deflate", ".snappy", ".lz4")

# The gzip codec of pyarrow reads zlib streams too.
_STREAMS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".deflate": "gzip"}
_LZ4_CHUNK = 261_100  # Hadoop compresses at most this much at once, with its default buffer of 256 KiB.

_REPACK = "Unpack it, or pack it with gzip."
_EXPORT = "Export its rows as Parquet or CSV."
_NOT_TEXT = {
    GZIP: "compressed with gzip. Give it a name that ends in .gz.",
    rb"BZh[1-9]1AY&SY": "compressed with bzip2. Give it a name that ends in .bz2.",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd. Give it a name that ends in .zst.",
    rb"x[\x9c\xda]": "compressed with deflate. Give it a name that ends in .deflate.",
    rb"\xfd7zXZ": f"compressed with xz. {_REPACK}",
    rb"\x89LZO": f"compressed with lzop. {_REPACK}",
    rb"\x1f\x9d": f"packed by `compress`. {_REPACK}",
    rb"\x04\x22\x4d\x18": f"in lz4's frame format, and only Hadoop's is read. {_REPACK}",
    rb"\xff\x06\x00\x00sNaPpY|\x82SNAPPY": f"in a stream format of snappy, and only Hadoop's is read. {_REPACK}",
    rb"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save it as CSV.",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7z or rar archive. Unpack it.",
    rb"(?s).{257}ustar(\x00|  \x00)": "a tar archive. Unpack it.",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook. Save it as CSV.",
    rb"PAR1\x15": 'Parquet. Set input.format = "parquet".',
    rb"Obj\x01[\x02-\x7f].(?s:.*?)avro\.schema": "Avro. Read it through input.sql or input.table, with spark-avro.",
    rb"SEQ\x06|RCF\x01\x01": "a Hadoop sequence or RC file. Read it through input.table.",
    rb"ARROW1\x00": f"an Arrow or Feather file. {_EXPORT}",
    rb"SQLite format 3\x00": f"an SQLite database. {_EXPORT}",
    rb"\x89HDF|\x93NUMPY|\x80[\x04\x05]\x95": f"an HDF5, NumPy or pickle file. {_EXPORT}",
}


def suffix_of(name: str) -> str:
    """Returns the name's compression suffix, or an empty string if it has none."""
    return next(filter(name.lower().endswith, SUFFIXES), "")


def unpacked(stored: pa.NativeFile, suffix: str) -> BinaryIO:
    if suffix in _STREAMS and stored.size():
        # Without a buffer, a store would be asked for only 64 KiB at a time.
        packed = pa.BufferedInputStream(stored, 1 << 20)
        return io.BufferedReader(pa.CompressedInputStream(packed, _STREAMS[suffix]))
    return io.BufferedReader(_Chunks(_hadoop_chunks(stored, suffix)) if suffix else stored)


def other_than_text(start: bytes) -> str | None:
    """Returns what kind of binary file starts with these bytes and what to do about it, or None if none is known to."""
    return next((remark for magic, remark in _NOT_TEXT.items() if re.match(magic, start)), None)


def _hadoop_chunks(stored: pa.NativeFile, suffix: str) -> Iterator[bytes]:
    """Yields the decompressed chunks of a file in Hadoop's block format, which no Python library reads.

    A block is its decompressed size followed by chunks, each of which starts with its compressed size.
    """

    def take(size: int) -> bytes:
        if size > stored.size() - stored.tell():
            stored.seek(0)
            remark = other_than_text(stored.read(512)) or f"cut short, or not compressed with Hadoop's {suffix[1:]}."
            raise OSError(f"it is {remark}")
        return stored.read(size)

    while stored.tell() < stored.size():
        (left,) = struct.unpack(">I", take(4))
        while left > 0:
            chunk = take(*struct.unpack(">I", take(4)))
            size = _varint(chunk) if suffix == ".snappy" else min(left, _LZ4_CHUNK)
            yield pa.decompress(chunk, min(size, left), "snappy" if suffix == ".snappy" else "lz4_raw", asbytes=True)
            left -= size


def _varint(chunk: bytes) -> int:
    length = next((place for place, byte in enumerate(chunk[:5], 1) if byte < 0x80), 0)
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(chunk[:length]))


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self.chunks, self.current = filter(None, chunks), io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (size := self.current.readinto(buffer)):
            self.current = io.BytesIO(next(self.chunks, b""))
        return size or self.current.readinto(buffer)
