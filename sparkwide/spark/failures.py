"""Finds the cause in a Spark job's failure."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from sparkwide import errors
from sparkwide.spark.sql import first_sentence

_OURS = re.compile(r"sparkwide\.errors\.(\w+): (.*)")
_BAD_VALUE = re.compile(r"\[[A-Z_.]+\] (?s:.){1,600}?SQLSTATE: 22\w{3}|\[(?:CAST_INVALID_INPUT|DIVIDE_BY_ZERO)\].*")
_BAD_FILE = re.compile(r"\[FAILED_READ_FILE[A-Z_.]*\].*|Encountered error while reading file.*")
_FULL_DISK = "No space left on device"


@contextmanager
def translated() -> Iterator[None]:
    """Raises our own error where an executor did, or where Spark stumbled over the data."""
    try:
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
