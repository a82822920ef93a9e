"""Fetching a wheel's dependencies while it is being repaired and inspected.

pip and much of the repair each leave cores idle, so they run together. The dependencies come from
the input's metadata, which auditwheel does not change.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from queue import SimpleQueue
from typing import Self

from packaging.metadata import RawMetadata

from tfci.wheels.install.installer import Fetched, Installer
from tfci.wheels.interpreter import Python
from tfci.wheels.wheel_set import Wheel
from tfci.wheels.zip.archive import open_archive

ChoosePython = Callable[[Wheel], Python | None]
_WRONG_TAG = b"is not a supported wheel"


class HeadStart:
    """Fetches what `source` and `more` need in the background, until its `with` block ends."""

    def __init__(
        self, installer: Installer, source: Path, more: Sequence[str], choose: ChoosePython
    ) -> None:
        self._installer, self._cancel = installer, threading.Event()
        self._output: SimpleQueue[bytes | None] = SimpleQueue()
        self._fetched_for: tuple[RawMetadata, Python] | None = None
        self._is_taken = False
        self._pool = ThreadPoolExecutor(1)
        self._work = self._pool.submit(self._fetch, source, more, choose)
        self._work.add_done_callback(lambda _: self._output.put(None))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cancel.set()
        self._pool.shutdown()

    def _fetch(self, source: Path, more: Sequence[str], choose: ChoosePython) -> Fetched | None:
        with open_archive(source) as archive:
            if not (python := choose(wheel := Wheel.of(archive))):
                return None
            self._fetched_for = wheel.metadata, python
            wanted, log = [str(source), *more], self._output.put
            return self._installer.fetch(python, wanted, archive, log, cancel=self._cancel)

    def take(self, wheel: Wheel, python: Python) -> Fetched | None:
        """Show pip's output to its end, and return what it fetched, if that suits this wheel."""
        if self._is_taken:
            return None
        self._is_taken = True
        # The empty item makes the check run even if pip printed nothing.
        for lines in chain(iter(self._output.get, None), [b""]):
            # pip may refuse the tag of the input, and accept one that the repair added.
            if self._fetched_for != (wheel.metadata, python) or _WRONG_TAG in lines:
                self._cancel.set()
                return None
            self._installer.log(lines)
        return self._work.result()
