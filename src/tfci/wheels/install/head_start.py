"""Fetching a wheel's dependencies while it is being repaired and inspected.

pip waits on the network or uses one core, and so does much of the repair. The dependencies come
from the input's metadata. If the repair changes that, they are fetched again.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from queue import SimpleQueue

from packaging.metadata import RawMetadata

from tfci.wheels.install.installer import Fetched, Installer
from tfci.wheels.interpreter import Python
from tfci.wheels.threads import thread_pool
from tfci.wheels.wheel_set import Wheel
from tfci.wheels.zip.archive import open_archive

ChoosePython = Callable[[Wheel], Python | None]
_WRONG_TAG = b"is not a supported wheel"


class HeadStart:
    def __init__(self, installer: Installer) -> None:
        self._installer, self._cancel = installer, threading.Event()
        self._output: SimpleQueue[bytes | None] = SimpleQueue()
        self._work: Future[Fetched | None] | None = None
        self._assumed: tuple[RawMetadata, Python] | None = None

    @contextmanager
    def running(self, source: Path, more: Sequence[str], choose: ChoosePython) -> Iterator[None]:
        """Fetch what `source` and `more` need in the background, until the block ends."""
        with thread_pool(1) as pool:
            self._work = pool.submit(self._fetch, source, more, choose)
            self._work.add_done_callback(lambda _: self._output.put(None))
            try:
                yield
            finally:
                self._cancel.set()

    def _fetch(self, source: Path, more: Sequence[str], choose: ChoosePython) -> Fetched | None:
        with open_archive(source) as archive:
            if not (python := choose(wheel := Wheel.of(archive))):
                return None
            self._assumed = wheel.metadata, python
            wanted, log = [str(source), *more], self._output.put
            return self._installer.fetch(python, wanted, archive, log, cancel=self._cancel)

    def take(self, wheel: Wheel, python: Python) -> Fetched | None:
        """Show pip's output to its end, and return what it fetched, if that suits this wheel."""
        work, self._work = self._work, None
        if not work:
            return None
        for lines in chain(iter(self._output.get, None), [b""]):
            # The repair may also have replaced a tag that pip refuses.
            if self._assumed != (wheel.metadata, python) or _WRONG_TAG in lines:
                self._cancel.set()
                return None
            self._installer.log(lines)
        return work.result()
