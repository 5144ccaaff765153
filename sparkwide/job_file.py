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
    """`settings` replaces values by dotted key, as `--set` does, and `variables` fills `${name}`, as `--var` does."""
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
    """Where spark-submit put a file of `--files`: in cluster mode beside the driver, in client mode where it was."""
    if "PYSPARK_GATEWAY_PORT" not in os.environ:
        return Path(path)
    from sparkwide.spark import session

    name = Path(path).name
    return next(
        (file for file in (Path(name), *session.shipped_files()) if file.name == name and file.exists()),
        Path(path),
    )
