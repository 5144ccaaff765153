"""Handles Ctrl-C during a call to the JVM, when Py4J drops that call's connection and at times the next one too."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyspark import SparkContext

_PY4J_SAYS = ("KeyboardInterrupt while sending command", "Exception occurred while shutting down connection")


def cancel_jobs_on_ctrl_c(context: SparkContext) -> None:
    """Makes Ctrl-C cancel Spark's jobs from a separate thread.

    PySpark's handler cancels them through the very connection that is waiting for a job, and Py4J logs a traceback.
    """

    def cancel() -> None:
        with suppress(Exception):  # The session may have ended already.
            context.cancelAllJobs()

    def interrupt(*_: object) -> None:
        (cancelling := threading.Thread(target=cancel, daemon=True)).start()
        cancelling.join(5)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    for logger in (logging.root, logging.getLogger("py4j.clientserver")):
        logger.addFilter(_is_worth_logging)


@contextmanager
def unmasked() -> Iterator[None]:
    """Turns an error raised while cleaning up after Ctrl-C back into KeyboardInterrupt, which ended the work."""
    try:
        yield
    except Exception as error:
        if _follows_ctrl_c(error):
            raise KeyboardInterrupt from None
        raise


def _follows_ctrl_c(error: BaseException | None) -> bool:
    return isinstance(error, KeyboardInterrupt) or (error is not None and _follows_ctrl_c(error.__context__))


def _is_worth_logging(record: logging.LogRecord) -> bool:
    return not (
        str(record.msg).startswith(_PY4J_SAYS) or _follows_ctrl_c(record.exc_info[1] if record.exc_info else None)
    )
