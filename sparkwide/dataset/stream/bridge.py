"""Makes Petastorm work with a current pyarrow. All knowledge of Petastorm's internals is in this file.

Petastorm's own constructor and workers find and read row groups through an API that pyarrow has removed. The `Reader`
here is told the schema and the row groups instead, and inherits the rest.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from itertools import islice
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from sparkwide.platforms import how_to_install

Piece = TypeVar("Piece")

_REMOVED = {
    "pyarrow.filesystem": "LocalFileSystem",
    "pyarrow.hdfs": "HadoopFileSystem",
    "distutils.version": "LooseVersion",  # Setuptools would supply this module, but it is slow to import.
}
_PIECES_AHEAD_A_THREAD = 4


@contextmanager
def _removed_modules() -> Iterator[None]:
    """Provides temporary stubs for modules that pyarrow and Python have removed.

    Petastorm imports them only for code that never runs here.
    """
    absent = _REMOVED.keys() - sys.modules.keys()
    for name in absent:
        sys.modules[name] = ModuleType(name)
        setattr(sys.modules[name], _REMOVED[name], type(_REMOVED[name], (), {}))
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]


if not find_spec("petastorm"):
    raise ModuleNotFoundError(how_to_install("petastorm"), name="petastorm")

with _removed_modules():
    import petastorm.reader
    from petastorm.unischema import Unischema, UnischemaField
    from petastorm.workers_pool import EmptyResultError, thread_pool, ventilator, worker_base

# Idle threads wake this often to look for a stop, and each time they take the GIL from the trainer.
thread_pool.IO_TIMEOUT_INTERVAL_S = 0.02


def restore_numpy_aliases() -> None:
    """Restores two names that NumPy 2 has dropped and that `petastorm.tf_utils` uses."""
    vars(np).update(string_=np.bytes_, unicode_=np.str_)


def unischema(fields: Iterable[pa.Field]) -> Unischema:
    """Returns Petastorm's schema for these Arrow fields. A list becomes a field with one more axis."""

    def converted(field: pa.Field) -> UnischemaField:
        items = getattr(field.type, "value_type", None)
        return UnischemaField(field.name, (items or field.type).to_pandas_dtype(), (None,) if items else ())

    return Unischema("Encoded", [converted(field) for field in fields])


class Reader(petastorm.reader.Reader):
    """Yields the batches of each piece, in the order of the pieces.

    Args:
        schema: The columns that are read.
        pieces: Lists what to read, and is called again after `reset`.
        load: Reads a piece, on one of the threads.
        threads: The number of reading threads. Each keeps at most four pieces ahead of the consumer.
    """

    ngram, is_batched_reader = None, True

    def __init__(
        self,
        schema: Unischema,
        pieces: Callable[[], Iterable[Piece]],
        load: Callable[[Piece], Iterable[Any]],
        threads: int,
    ) -> None:
        self.schema, self.last_row_consumed, self.stopped = schema, False, False
        self.resources = ExitStack()  # These resources are released when the reader ends.
        self._results_queue_reader = _Results()
        self._workers_pool = thread_pool.ThreadPool(threads)
        self.ventilator = _InOrder(self._workers_pool.ventilate, pieces, threads * _PIECES_AHEAD_A_THREAD)
        self._workers_pool.start(_Worker, load, self.ventilator)

    def __next__(self) -> Any:
        try:
            return super().__next__()
        except StopIteration:
            raise
        except Exception:  # The pool has ended, and would wait forever if it were asked again.
            self.stop()
            raise

    def join(self) -> None:
        super().join()
        # A pool lingers in reference cycles until a full collection, so it must hold no rows.
        self._workers_pool._workers.clear()
        self._workers_pool._results_queues.clear()
        self.resources.close()

    def cleanup_cache(self) -> None:
        """Does nothing, because there is no cache and Petastorm's method would print that it has cleaned one."""


class _InOrder(ventilator.Ventilator):
    """Hands out a piece as soon as another is consumed.

    The pool deals pieces to its threads in turn and collects them likewise, but skips a thread that has no work yet.
    With Petastorm's own ventilator, which polls from a thread, that happens and changes the order.
    """

    def __init__(self, ventilate: Callable[[Any], None], pieces: Callable[[], Iterable[Any]], ahead: int) -> None:
        super().__init__(ventilate)
        self._pieces, self._ahead = pieces, ahead

    def start(self) -> None:
        self._remaining = iter(self._pieces())
        self._hand_out(self._ahead)

    reset = start

    def processed_item(self) -> None:
        self._hand_out(1)

    def completed(self) -> bool:
        """Returns True, because the pool asks only when it is idle, and it is never idle while a piece remains."""
        return True

    def stop(self) -> None:
        self._remaining = iter(())

    def _hand_out(self, count: int) -> None:
        for piece in islice(self._remaining, count):
            self._ventilate_fn(piece)


class _Worker(worker_base.WorkerBase):
    def process(self, piece: Any) -> None:
        try:
            for batch in self.args(piece):
                self.publish_func(batch)
        except Exception as error:  # The pool raises it for the consumer. Raising it here would also print it.
            self.publish_func(error)


class _Results:
    batched_output = True

    def read_next(self, pool: thread_pool.ThreadPool, *_schema_and_ngram: Any) -> Any:
        try:
            return pool.get_results()
        except EmptyResultError:
            raise StopIteration from None
