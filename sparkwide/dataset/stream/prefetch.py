"""Runs an iterator ahead of its consumer."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def prefetch(items: Generator[T, None, None], depth: int = 2) -> Generator[T, None, None]:
    """Keeps up to `depth` items ready, made on a thread of its own. No item may be None."""
    thread = ThreadPoolExecutor(1, "prefetch")
    ahead = deque(thread.submit(next, items, None) for _ in range(depth))
    try:
        while (item := ahead.popleft().result()) is not None:
            ahead.append(thread.submit(next, items, None))
            yield item
    finally:
        thread.shutdown(cancel_futures=True)
        items.close()
