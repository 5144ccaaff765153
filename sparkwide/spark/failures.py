"""Finds the cause in a Spark job's failure."""

import fcntl
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from sparkwide import errors
from sparkwide.spark.sql import first_sentence

_OURS = re.compile(r"sparkwide\.errors\.(\w+): (.*)")
_BAD_VALUE = re.compile(r"\[[A-Z_.]+\] (?s:.){1,600}?SQLSTATE: 22\w{3}|\[(?:CAST_INVALID_INPUT|DIVIDE_BY_ZERO)\].*")
_BAD_FILE = re.compile(r"\[FAILED_READ_FILE[A-Z_.]*\].*|Encountered error while reading file.*")
_FULL_DISK = "No space left on device"
_NO_CATALOG = "SessionHiveMetaStoreClient"


@contextmanager
def translated() -> Iterator[None]:
    """Turns a Spark failure into a sparkwide error if an executor raised one, the data is bad or the disk is full."""
    try:
        with _naming_a_busy_catalog():
            yield
    except (PySparkException, Py4JJavaError) as error:
        message = str(error)
        if ours := _OURS.search(message):
            raise getattr(errors, ours[1])(ours[2]) from None
        if bad := _BAD_FILE.search(message):
            raise errors.DataError(f"{first_sentence(bad[0])} Is it damaged, or was it changed meanwhile?") from None
        if bad := _BAD_VALUE.search(message):
            raise errors.DataError(f"The job's SQL failed on a row. {first_sentence(bad[0])}") from None
        if _FULL_DISK in message:
            raise errors.SparkwideError(
                f"{_FULL_DISK}. Earlier output is as it was; free some and run again."
            ) from None
        raise


@contextmanager
def _naming_a_busy_catalog() -> Iterator[None]:
    """Raises a clear error if another process has locked the local catalog.

    Spark says only that it cannot open the catalog, and that error may already have been blamed on a key of the job.
    """
    try:
        yield
    except (PySparkException, Py4JJavaError, errors.JobError) as error:
        if _NO_CATALOG in str(error) and _is_locked((catalog := Path("metastore_db").absolute()) / "dbex.lck"):
            raise errors.JobError(
                f"Another process holds the local catalog {catalog}, which takes one at a time. "
                "Close that notebook, shell or run, or use a metastore server."
            ) from None
        raise


def _is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
