"""Finds and reads a job file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sparkwide.config import Job
from sparkwide.config.loading import parse_job
from sparkwide.errors import JobError


def load_job(
    path: str | os.PathLike[str],
    settings: Mapping[str, Any] | None = None,
    variables: Mapping[str, str] | None = None,
) -> Job:
    """Reads the TOML job file at `path`, which is a local path or a URI, and returns it as a `Job`.

    `settings` replaces values by dotted key, as `--set` does: `{"train.epochs": 5}`. `variables` fills `${name}` in the
    file's values, as `--var` does. Raises `JobError` if the file cannot be read or holds a mistake.
    """
    return parse_job(content_of(os.fspath(path)), os.fspath(path), settings or {}, variables or {})


def content_of(path: str) -> bytes:
    try:
        if "://" in path:
            from sparkwide.storage.location import Location

            return Location.of(path).read_bytes()
        return (Path(path) if os.path.exists(path) else _shipped(path)).read_bytes()
    except OSError as error:
        raise JobError(f"Cannot read the job file {path}: {error.strerror or error}.") from None


def _shipped(path: str) -> Path:
    """Finds a file that spark-submit shipped with `--files`, or returns `path` as it is.

    In cluster mode the file is in the driver's working directory, and in client mode it stays where it was.
    """
    if "PYSPARK_GATEWAY_PORT" not in os.environ:
        return Path(path)
    from sparkwide.spark import session

    name = Path(path).name
    return next(
        (file for file in (Path(name), *session.shipped_files()) if file.name == name and file.exists()),
        Path(path),
    )
