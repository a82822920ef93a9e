"""Using every core. zlib, ISA-L and hashlib release the GIL, so threads are enough."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Each worker holds a few MiB, so the cap also bounds memory.
WORKERS = min(os.cpu_count() or 1, 12)


@contextmanager
def thread_pool(workers: int = WORKERS) -> Iterator[ThreadPoolExecutor]:
    """Yield a thread pool, and cancel its queued tasks when the block ends."""
    pool = ThreadPoolExecutor(workers)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def map_ahead(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map in order on every core, taking items only as fast as results are used."""
    with thread_pool() as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > WORKERS + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
