"""Defines `Location`, one type for local paths and URIs that both pyarrow and Spark can use."""

import ctypes
import json
import os
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from sparkwide.errors import DataError, JobError
from sparkwide.platforms import DATABRICKS, recognise
from sparkwide.storage.hdfs import Hdfs

_URI = re.compile(r"([a-zA-Z][\w+.-]+)://([^/]*)(.*)", re.DOTALL)
_PYARROW_SCHEMES = {"s3a": "s3", "s3n": "s3", "gcs": "gs", "wasb": "abfs", "wasbs": "abfss"}
_HIERARCHICAL = ("hdfs", "viewfs")
_OTHER_WAYS = {
    "hdfs": ". Install sparkwide with the extra `hdfs`.",
    "dbfs": ". Give its mounted path, under /Volumes or /dbfs.",
    "maprfs": ". Give its mounted path, under /mapr.",
}
# Databricks mounts object stores here. They allow no appending, locking or atomic renaming, so they count as remote.
_MOUNTS = ("/Volumes/", "/dbfs/") if recognise() is DATABRICKS else ()
_GCS_SECONDS_A_WRITE = 1.1
_S3_SILENCE_SECONDS = 60  # By default pyarrow gives up after 3, and a store may be silent for longer while it copies.
_LARGEST_S3_COPY = 5 << 30
_BLOCK = 16 << 20


@dataclass(frozen=True)
class File:
    location: "Location"
    size: int
    modified_ns: int


@dataclass(frozen=True)
class Location:
    """An absolute path, or a URI as Spark spells it. Neither is percent-encoded."""

    uri: str

    @classmethod
    def of(cls, text: str | os.PathLike[str]) -> "Location":
        text = os.fspath(text)
        if text.startswith("file:"):
            text = re.sub(r"^file:(//(localhost)?)?", "", text)
            text = text if os.path.lexists(text) else unquote(text)
        text = re.sub("^dbfs:/+Volumes/", "/Volumes/", text) if _MOUNTS else text
        text = re.sub(r"^([a-z][a-z0-9+.-]+):/(?!/)", r"\1:///", text)  # Hadoop prints hdfs:///a as hdfs:/a.
        return cls(text.rstrip("/") if _URI.fullmatch(text) else os.path.abspath(os.path.expanduser(text)))

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.uri}/{name}")

    def __str__(self) -> str:
        return self.uri

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.uri.rpartition("/")[0] or "/")

    @property
    def is_local(self) -> bool:
        return self.uri.startswith("/") and not self.uri.startswith(_MOUNTS)

    @property
    def is_reachable(self) -> bool:
        """Whether pyarrow can open this store. Spark may have a connector, such as for DBFS, that pyarrow lacks."""
        try:
            return bool(self._resolved())
        except JobError:
            return False

    @property
    def renames_folders(self) -> bool:
        return self.is_local or self.uri.startswith(_HIERARCHICAL)

    @property
    def for_spark(self) -> str:
        """The URI for Spark to write to. A bare path would mean HDFS where that is the default file system."""
        return f"file://{self.uri}" if self.is_local else re.sub("^/dbfs/", "dbfs:/", self.uri)

    @property
    def for_spark_reader(self) -> str:
        """The URI for Spark to read from. Special characters are escaped, since Spark's readers take paths as globs."""
        return re.sub(r"([\\*?\[\]{}])", r"\\\1", self.for_spark)

    @property
    def filesystem(self) -> fs.FileSystem:
        return self._resolved()[0]

    @property
    def path(self) -> str:
        """The path within `filesystem`."""
        return self._resolved()[1]

    def _resolved(self) -> tuple[fs.FileSystem, str]:
        if not (match := _URI.fullmatch(self.uri)):
            return fs.LocalFileSystem(), self.uri
        filesystem, root = _connect(match[1].lower(), match[2])
        return filesystem, root.rstrip("/") + match[3]

    def relative_to(self, folder: "Location") -> str:
        return self.uri.removeprefix(folder.uri + "/")

    def is_within(self, folder: "Location") -> bool:
        """Returns whether this location is `folder` or lies inside it, even through a link or another S3 scheme."""
        inner, outer = (re.sub(r"^s3[an]:", "s3:", place.followed().uri).rstrip("/") + "/" for place in (self, folder))
        return inner.startswith(outer)

    def followed(self) -> "Location":
        """Returns the location that its symbolic links lead to."""
        return Location(os.path.realpath(self.uri)) if self.is_local else self

    def is_link(self) -> bool:
        return self.is_local and os.path.islink(self.uri)

    def _type(self) -> fs.FileType:
        return self.filesystem.get_file_info(self.path).type

    def exists(self) -> bool:
        return self._type() != fs.FileType.NotFound

    def is_folder(self) -> bool:
        return self._type() == fs.FileType.Directory

    def children(self) -> list["Location"]:
        # On GCS, a flat listing leaves out the folders that have no marker object (apache/arrow 35993).
        listed = self._listing(recursive=self.filesystem.type_name == "gcs")
        names = (info.path.removeprefix(self.path).lstrip("/").partition("/")[0] for info in listed)
        return [self / name for name in dict.fromkeys(names) if name]

    def files(self) -> list[File]:
        """Returns all files below this folder in the order of their names, or only this file if it is one."""
        own = self.filesystem.get_file_info(self.path)
        return [
            File(Location(self.uri + info.path.removeprefix(self.path)), info.size, info.mtime_ns or 0)
            for info in ([own] if own.is_file else self._listing(recursive=True))
            if info.is_file
        ]

    def _listing(self, recursive: bool) -> list[fs.FileInfo]:
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        return sorted(self.filesystem.get_file_info(selector), key=lambda info: info.path)

    def open(self) -> pa.NativeFile:
        return self.filesystem.open_input_file(self.path)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    def read_json(self) -> Any:
        try:
            return json.loads(self.read_bytes())
        except ValueError as error:
            raise DataError(f"{self} is damaged ({error}). Write it again, or restore it.") from None

    @contextmanager
    def create(self) -> Iterator[BinaryIO]:
        """Yields a stream to a draft file, which is moved to this location once it is complete.

        A failure leaves any existing file intact, even one that another attempt of the same task wrote. An object store
        needs the draft too, since pyarrow commits an upload however little of it was written.
        """
        self.parent.make_folder()
        draft = self.parent / f".{self.name}.{uuid.uuid4().hex[:8]}"
        file = self.filesystem.open_output_stream(draft.path, compression=None)
        try:
            yield file
            file.close()
            draft.move_to(self)
        except BaseException:
            with suppress(OSError):  # The first failure is the one to report.
                file.close()
            draft.delete()
            raise

    def write_bytes(self, content: bytes) -> None:
        with self.create() as file:
            file.write(content)

    def write_json(self, document: Any) -> None:
        self.write_bytes(json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False).encode() + b"\n")

    def make_folder(self) -> None:
        # An object store needs no folders unless it is mounted, and would keep a marker object.
        if self.renames_folders or self.uri.startswith(_MOUNTS):
            self.filesystem.create_dir(self.path)

    def move_to(self, target: "Location") -> None:
        """Moves this to `target` in the same store. A folder can be moved only where `renames_folders` is true."""
        target.parent.make_folder()
        if self.filesystem.type_name == "gcs":  # It refuses a second write to one object within a second.
            age = time.time() - (target.filesystem.get_file_info(target.path).mtime_ns or 0) / 1e9
            time.sleep(max(_GCS_SECONDS_A_WRITE - max(age, 0), 0))
        # Only some Azure accounts can move, and only into a folder that exists.
        if self.filesystem.type_name == "abfs" or self._exceeds_one_copy():
            self.copy_within_store(target)
            self.delete()
        else:
            self.filesystem.move(self.path, target.path)

    def copy_within_store(self, target: "Location") -> None:
        """Copies a file on an object store, which does the work itself where it can."""
        if self._exceeds_one_copy():
            self._upload_to(target)
        else:
            self.filesystem.copy_file(self.path, target.path)

    def _exceeds_one_copy(self) -> bool:
        """Returns whether this is an S3 file too large for the one CopyObject that pyarrow copies or moves with."""
        store = self.filesystem
        return store.type_name == "s3" and (store.get_file_info(self.path).size or 0) > _LARGEST_S3_COPY

    def _upload_to(self, target: "Location") -> None:
        sink = target.filesystem.open_output_stream(target.path, compression=None)
        try:
            self._pour_into(sink)
        except BaseException:
            # Closing the stream, or collecting it, would overwrite the target with this part, so it is leaked.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(sink))
            raise
        sink.close()

    def _pour_into(self, sink: BinaryIO) -> None:
        with self.open() as source:
            while block := source.read(_BLOCK):
                sink.write(block)
                sink.flush()  # Otherwise, parts that wait for their upload pile up in memory.

    def copy_to(self, target: "Location") -> None:
        """Copies a file or a folder's files, between any two stores."""
        for file in self.files():
            copy = Location(target.uri + file.location.uri.removeprefix(self.uri))
            with copy.create() as sink:
                file.location._pour_into(sink)

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            if self.is_folder():
                self.filesystem.delete_dir(self.path)
            elif self.exists():
                self.filesystem.delete_file(self.path)

    def as_path(self) -> Path:
        assert self.is_local, self
        return Path(self.uri)


@cache
def _connect(scheme: str, authority: str) -> tuple[fs.FileSystem, str]:
    scheme = _PYARROW_SCHEMES.get(scheme, scheme)
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if scheme == "s3" and endpoint:  # from_uri would ask Amazon for the bucket's region.
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
        return fs.S3FileSystem(
            endpoint_override=endpoint, region=region, request_timeout=_S3_SILENCE_SECONDS
        ), authority
    if scheme in _HIERARCHICAL and find_spec("hdfs_native"):
        return fs.PyFileSystem(Hdfs(f"{scheme}://{authority}" if authority else None)), ""
    try:
        if scheme in _HIERARCHICAL and not authority:  # from_uri would connect to an empty host.
            return fs.HadoopFileSystem("default", port=0), ""
        if scheme == "s3" and "@" not in authority:
            return fs.S3FileSystem(
                region=fs.resolve_s3_region(authority), request_timeout=_S3_SILENCE_SECONDS
            ), authority
        return fs.FileSystem.from_uri(f"{scheme}://{authority}/")
    except (pa.ArrowException, OSError, ValueError) as error:
        advice = _OTHER_WAYS.get(scheme, "")
        raise JobError(f"pyarrow cannot open {scheme}://{authority}: {error}{advice}") from None
