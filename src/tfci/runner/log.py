"""script.log, and its echo on the terminal."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from tfci.machine import COLOUR_CODE
from tfci.masking import mask_message

FILE_NAME = "script.log"
MARK = "==tfci=="
_COLOUR = re.compile(COLOUR_CODE.encode())
_LINK = re.compile(rb"Streaming build results to: (https?://[\w./:%?=&-]+)")


class RunLog:
    def __init__(self, path: Path, echo: TextIO | None, *, append: bool) -> None:
        self._path = path
        self._file = path.open("ab" if append else "wb")
        self._echo = echo
        self._lock = threading.Lock()
        self._links: dict[str, None] = {}
        plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        self.colour = bool(echo and echo.isatty() and not plain)

    def write(self, lines: bytes) -> None:
        """Take whole lines that are already masked."""
        self.show(lines)
        self.keep(lines)

    def keep(self, lines: bytes) -> None:
        if b"\x1b" in lines:
            lines = _COLOUR.sub(b"", lines)
        with self._lock:
            self._links.update(dict.fromkeys(link.decode() for link in _LINK.findall(lines)))
            self._file.write(lines)
            self._file.flush()

    def show(self, lines: bytes) -> None:
        with self._lock:
            if not self._echo:
                return
            try:
                self._echo.buffer.write(lines)
                self._echo.buffer.flush()
            except OSError:
                # Hours of building should not be lost because `| head` has seen enough.
                os.dup2(os.open(os.devnull, os.O_WRONLY), self._echo.fileno())

    def say(self, text: str, *, bold: bool = False) -> None:
        start, end = ("\x1b[1m", "\x1b[0m") if bold and self.colour else ("", "")
        self.write(encode(f"{start}{text}{end}"))

    @contextmanager
    def moved_aside(self) -> Iterator[None]:
        """Move the log aside while a script runs that may write its own, unmasked, over it."""
        aside = self._path.replace(self._path.with_name(f"{FILE_NAME}.running"))
        try:
            yield
        finally:
            aside.replace(self._path)

    def take_links(self) -> list[str]:
        """Return the ResultStore links seen since the last call."""
        links, self._links = list(self._links), {}
        return links

    def close(self) -> None:
        with suppress(OSError):  # Only a write that has already been reported can fail here.
            self._file.close()


def encode(line: str) -> bytes:
    return mask_message(line).encode(errors="surrogateescape") + b"\n"
