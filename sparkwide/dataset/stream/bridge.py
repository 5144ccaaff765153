"""Petastorm on a current pyarrow. All knowledge of Petastorm's internals is in this file.

Petastorm imports two modules that pyarrow has removed, and finds row groups through an API that is gone.
Here it is told the row groups, and given a worker that reads them; its reader, ventilator and pool do
the rest. pyarrow itself is left as it is.
"""

import sys
import threading
import weakref
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any, TypeVar
from unittest.mock import patch

import numpy as np

Piece = TypeVar("Piece")
Result = TypeVar("Result")

_REMOVED = {"pyarrow.filesystem": "LocalFileSystem", "pyarrow.hdfs": "HadoopFileSystem"}
_PATCHING = threading.Lock()


def read_ahead(pieces: Sequence[Piece], load: Callable[[Piece], Result], threads: int) -> Generator[Result, None, None]:
    """Yields `load(piece)` in the order of `pieces`. At most four results a thread wait in memory."""
    if not pieces:
        return
    results: dict[int, Result | Exception] = {}

    def work(position: int) -> None:
        try:
            results[position] = load(pieces[position])
        except Exception as error:  # the pool would print its traceback
            results[position] = error

    # A stopped reader lingers in reference cycles until a full collection, so it must hold no rows.
    with _PATCHING:
        reader = _open_reader(pieces, weakref.proxy(work), threads)
    early: set[int] = set()  # the pool's own order is not always the same
    try:
        for position in range(len(pieces)):
            while position not in early:
                early.add(next(reader))
            early.remove(position)
            if isinstance(result := results.pop(position), Exception):
                raise result
            yield result
    finally:
        reader.stop()
        reader.join()


def _open_reader(pieces: Sequence[Piece], work: Callable[[int], None], threads: int) -> Any:
    """A reader that yields each piece's position once `work` has run on it."""
    petastorm = _petastorm()

    class Worker(petastorm.workers_pool.worker_base.WorkerBase):  # type: ignore[name-defined]
        @staticmethod
        def new_results_queue_reader() -> SimpleNamespace:
            return SimpleNamespace(batched_output=True, read_next=_next_result)

        def process(self, piece_index: int, **_unused: Any) -> None:
            work(piece_index)
            self.publish_func(piece_index)

    schema = petastorm.unischema.Unischema("Piece", [petastorm.unischema.UnischemaField("piece", np.object_, ())])
    discovery = {
        "pq": SimpleNamespace(ParquetDataset=lambda *_, **__: SimpleNamespace(partitions=None)),
        "infer_or_load_unischema": lambda _: schema,
        "dataset_metadata": SimpleNamespace(load_row_groups=lambda _: pieces),
    }
    with ExitStack() as patches:
        for name, stand_in in discovery.items():
            patches.enter_context(patch.object(petastorm.reader, name, stand_in))
        pool = petastorm.reader.ThreadPool(threads)
        return petastorm.reader.Reader(
            None,
            None,
            shuffle_row_groups=False,
            reader_pool=pool,
            worker_class=Worker,
            is_batched_reader=True,
        )


def _next_result(pool: Any, *_unused: Any) -> Any:
    """We only ask for results that are due. The pool may still report its end, if it looks while work is handed out."""
    while True:
        with suppress(_petastorm().workers_pool.EmptyResultError):
            return pool.get_results()


@cache
def _petastorm() -> ModuleType:
    for name, missing_class in _REMOVED.items():
        sys.modules[name] = ModuleType(name)
        setattr(sys.modules[name], missing_class, type(missing_class, (), {}))
    try:
        import petastorm.reader
    finally:
        for name in _REMOVED:
            del sys.modules[name]
    # Idle threads wake this often to look for a stop, and each time they take the GIL from the trainer.
    petastorm.workers_pool.thread_pool.IO_TIMEOUT_INTERVAL_S = 0.02
    return petastorm
