"""Runs an iterator ahead of its consumer."""

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def prefetch(
    items: Generator[Item, None, None], then: Callable[[Item], Result], threads: int = 1
) -> Generator[Result, None, None]:
    """Yields `then(item)` for each item, in order. An item or a result that is None ends the iteration.

    One thread takes the items, and `threads` other threads work on them.
    """
    taking, working = ThreadPoolExecutor(1, "take"), ThreadPoolExecutor(threads, "prefetch")

    def start_one() -> Future[Result | None]:
        taken = taking.submit(next, items, None)
        return working.submit(lambda: None if (item := taken.result()) is None else then(item))

    ahead = deque(start_one() for _ in range(threads + 1))
    try:
        while (result := ahead.popleft().result()) is not None:
            ahead.append(start_one())
            yield result
    finally:
        taking.shutdown(cancel_futures=True)
        working.shutdown(cancel_futures=True)
        items.close()
