"""Gives pyarrow access to HDFS through hdfs-native.

Unlike libhdfs, that client needs no JVM, and it tells a denied permission from a missing file.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import fs

_FOLDER_MODE = 0o755
_SHIPPED = Path("__spark_conf__/__hadoop_conf__")  # In a YARN container, this holds Spark's Hadoop settings.


class Hdfs(fs.FileSystemHandler):
    def __init__(self, name_node: str | None) -> None:
        """Connects to `name_node` or, without one, to the `fs.defaultFS` of the settings in HADOOP_CONF_DIR."""
        from hdfs_native import Client

        self._name_node = name_node
        with _as_os_error(name_node or "hdfs:///"):
            self._client = Client(name_node, config_dir=str(_SHIPPED.absolute()) if _SHIPPED.is_dir() else None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Hdfs, (self._name_node,)

    def get_type_name(self) -> str:
        return "hdfs"

    def normalize_path(self, path: str) -> str:
        return path

    def get_file_info(self, paths: list[str]) -> list[fs.FileInfo]:
        return [self._info(path) for path in paths]

    def _info(self, path: str) -> fs.FileInfo:
        with suppress(FileNotFoundError), _as_os_error(path):
            return _described(self._client.get_file_info(path or "/"))
        return fs.FileInfo(path, fs.FileType.NotFound)

    def get_file_info_selector(self, selector: fs.FileSelector) -> list[fs.FileInfo]:
        with suppress(*[FileNotFoundError] * selector.allow_not_found), _as_os_error(selector.base_dir):
            return list(map(_described, self._client.list_status(selector.base_dir or "/", selector.recursive)))
        return []

    def create_dir(self, path: str, recursive: bool) -> None:
        with _as_os_error(path):
            self._client.mkdirs(path or "/", _FOLDER_MODE, recursive)

    def delete_dir(self, path: str) -> None:
        with _as_os_error(path):
            self._client.delete(path, recursive=True)

    def delete_file(self, path: str) -> None:
        with _as_os_error(path):
            self._client.delete(path)

    def move(self, source: str, target: str) -> None:
        with _as_os_error(target):
            self._client.rename(source, target, overwrite=True)

    def open_input_file(self, path: str) -> pa.NativeFile:
        with _as_os_error(path):
            return pa.PythonFile(self._client.read(path), "r")

    open_input_stream = open_input_file

    def open_output_stream(self, path: str, metadata: object = None) -> pa.NativeFile:
        from hdfs_native import WriteOptions

        with _as_os_error(path):
            return pa.PythonFile(self._client.create(path, WriteOptions(overwrite=True)), "w")

    def _unused(self, *_: object) -> None:
        raise NotImplementedError

    copy_file = delete_dir_contents = delete_root_dir_contents = open_append_stream = _unused


def _described(status: Any) -> fs.FileInfo:
    kind = fs.FileType.Directory if status.isdir else fs.FileType.File
    return fs.FileInfo(status.path, kind, size=status.length, mtime_ns=status.modification_time * 1_000_000)


@contextmanager
def _as_os_error(path: str) -> Iterator[None]:
    """Turns the client's errors, which hold the name node's exception and stack trace as text, into OSErrors."""
    try:
        yield
    except RuntimeError as error:
        if denied := re.search(r"Permission denied[^\n]*", str(error).replace("\\n", "\n").replace('\\"', '"')):
            raise PermissionError(f"HDFS: {denied[0]}") from None
        kind = FileNotFoundError if "FileNotFoundException" in str(error) else OSError
        raise kind(f"HDFS cannot reach {path}: {error!s:.300}") from None
