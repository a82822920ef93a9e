"""Timing the checks of a wheel, and noting which passed."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from tfci.errors import TfciError


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.passed: set[str] = set()

    @contextmanager
    def check(self, name: str) -> Iterator[None]:
        """Time a block. If it raises, that is this check's verdict."""
        started = time.monotonic()
        try:
            yield
        except TfciError as error:
            error.check = name
            raise
        self.seconds[name] += time.monotonic() - started
        self.passed.add(name)
