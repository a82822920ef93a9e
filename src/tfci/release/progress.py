"""Progress messages for transfers, safe to call from any thread."""

import threading
import time
from collections.abc import Callable

from tfci.machine import Sink, raise_if_stopped
from tfci.masking import mask_bytes
from tfci.sizes import human

Say = Callable[[str], None]

_QUIET_SECONDS = 5


def lines_to(log: Sink) -> Say:
    lock = threading.Lock()

    def say(line: str) -> None:
        with lock:
            log(mask_bytes(line.encode(errors="backslashreplace")) + b"\n")

    return say


def meter(what: str, size: int, say: Say) -> Callable[[int], None]:
    """Return a callback that reports the bytes moved so far, and raises after a signal."""
    last_said = time.monotonic()

    def moved(count: int) -> None:
        nonlocal last_said
        raise_if_stopped()
        if count < size and time.monotonic() - last_said > _QUIET_SECONDS:
            last_said = time.monotonic()
            say(f"{what}: {count / size:.0%} of {human(size)}")

    return moved
