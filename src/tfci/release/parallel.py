"""Running transfers side by side."""

from collections.abc import Callable, Iterable
from concurrent.futures import as_completed
from typing import TypeVar

from tfci.wheels.threads import thread_pool

T = TypeVar("T")
R = TypeVar("R")

# Each holds one chunk in memory, and one of the ten connections that `requests` keeps open.
_WORKERS = 10


def each(work: Callable[[T], R], items: Iterable[T], workers: int = _WORKERS) -> list[R]:
    """Map in threads. A failure cancels what has not started, and waits for what has."""
    with thread_pool(workers) as pool:
        futures = [pool.submit(work, item) for item in items]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
