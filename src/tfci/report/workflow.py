"""GitHub Actions' workflow commands, with every piece of outside text kept as text."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tfci.report.terminal import printable

Show = Callable[[bytes], None]


def active() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def command(name: str, message: str = "", **properties: str) -> bytes:
    def escape(text: str, special: str = "") -> str:
        return re.sub(f"[%\n{special}]", lambda match: f"%{ord(match[0]):02X}", printable(text))

    listed = ",".join(f"{key}={escape(value, ':,')}" for key, value in properties.items())
    return f"::{name}{' ' if listed else ''}{listed}::{escape(message)}\n".encode()


@contextmanager
def as_text(show: Show) -> Iterator[None]:
    """Keep the runner from obeying a log line that looks like a workflow command."""
    token = os.urandom(12).hex()
    if active():
        show(command("stop-commands", token))
    try:
        yield
    finally:
        if active():
            show(command(token))


@contextmanager
def group(name: str | None, show: Show) -> Iterator[None]:
    """Fold the block's output in GitHub's log. Groups cannot nest, so None makes no group."""
    if not (name and active()):
        yield
        return
    show(command("group", name))
    try:
        with as_text(show):
            yield
    finally:
        show(command("endgroup"))
