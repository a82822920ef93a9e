"""Trying a server again, with back-off."""

import time
from collections.abc import Callable
from typing import TypeVar

import tenacity

from tfci.errors import TransferError
from tfci.machine import raise_if_stopped
from tfci.release.progress import Say

T = TypeVar("T")

ATTEMPTS = 8


class Transient(TransferError):
    """A failure that a retry may fix."""


def is_transient_status(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


def with_retries(attempt: Callable[[], T], say: Say, attempts: int = ATTEMPTS) -> T:
    """Repeat while it raises Transient. The usual number of attempts takes about a minute."""

    def announce(state: tenacity.RetryCallState) -> None:
        assert state.outcome
        say(f"retrying in {state.upcoming_sleep:.1f} s: {state.outcome.exception()}")

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(Transient),
        stop=tenacity.stop_after_attempt(attempts),
        wait=tenacity.wait_exponential(0.5, max=60) + tenacity.wait_random(0, 0.25),
        before_sleep=announce,
        sleep=_sleep,
        reraise=True,
    )
    return retrying(attempt)


def _sleep(seconds: float) -> None:
    """Sleep in short steps, so that a signal can also stop a worker thread."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        raise_if_stopped()
        time.sleep(0.05)
