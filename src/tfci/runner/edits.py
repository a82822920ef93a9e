"""Undoing a job's edits to the checkout, even on the run after a kill.

The old bytes reach the disk before a step can change them, and the journal says what the step left.
A file that no longer holds that has been changed by the user, and is left alone.
"""

import json
import re
import shutil
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tfci import git
from tfci.config.checkout import STATE
from tfci.files import sha256, write_atomically
from tfci.machine import cleaning_up

# Where TensorFlow has kept its version. git finds other edits, but not every checkout has git.
_VERSION_FILES = (
    "tensorflow/core/public/release_version.h",
    "tensorflow/core/public/version.h",
    "tensorflow/tensorflow.bzl",
    "tensorflow/tf_version.bzl",
    "tensorflow/tools/pip_package/setup.py",
    "tensorflow/tools/pip_package/setup.py.tpl",
)
_LARGEST_SOURCE = 2**24
_ABSENT, _UNKNOWN = "absent", "unknown"
_HEARTBEAT_SECONDS = 0.05


def _state_of(path: Path) -> str:
    return sha256(path) if path.is_file() else _ABSENT


class Edits:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._folder = root / STATE / "edits"
        self._journal = self._folder / "journal.json"
        self._left: dict[str, str] = {}
        """What the job left in each file."""
        if self._journal.exists():
            self._left = json.loads(self._journal.read_bytes())["left"]

    def _original(self, name: str) -> Path:
        return self._folder / "originals" / name

    def _save(self) -> None:
        write_atomically(self._journal, json.dumps({"format": 1, "left": self._left}))

    def _keep_original(self, name: str, content: bytes) -> None:
        self._original(name).parent.mkdir(parents=True, exist_ok=True)
        self._original(name).write_bytes(content)

    def _top_files(self) -> set[str]:
        return {path.name for path in self._root.iterdir() if path.is_file()}

    @contextmanager
    def watching(self, only: str = "") -> Iterator[None]:
        """Note what the block does to the files whose names hold the pattern `only`."""

        def watched(names: Iterable[str]) -> set[str]:
            return {name for name in names if re.search(only, name.rpartition("/")[2])}

        known = self._top_files() | set(git.modified(self._root))
        for name in watched([*known, *_VERSION_FILES]) - self._left.keys():
            path = self._root / name
            if path.is_file() and path.stat().st_size <= _LARGEST_SOURCE:
                self._keep_original(name, path.read_bytes())
                self._left[name] = _UNKNOWN
        self._left = dict.fromkeys(self._left, _UNKNOWN)
        self._save()
        try:
            with self._heartbeat():
                yield
        finally:
            with cleaning_up():
                self._note_changes(
                    watched(self._top_files()) - known, watched(git.modified(self._root)) - known
                )

    @contextmanager
    def _heartbeat(self) -> Iterator[None]:
        """After a kill, the journal's time tells the step's edits from later ones."""
        over = threading.Event()

        def beat() -> None:
            while not over.wait(_HEARTBEAT_SECONDS):
                self._journal.touch()

        heart = threading.Thread(target=beat)
        heart.start()
        try:
            yield
        finally:
            over.set()
            heart.join()

    def _note_changes(self, created: set[str], newly_modified: set[str]) -> None:
        for name in newly_modified - self._left.keys():
            self._left[name] = _UNKNOWN
            self._keep_original(name, git.committed_bytes(self._root, name))
        names = {*self._left, *created}
        states = {name: _state_of(self._root / name) for name in sorted(names)}
        self._left = {
            n: state for n, state in states.items() if state != _state_of(self._original(n))
        }
        self._save()

    def _is_the_jobs(self, name: str) -> bool:
        path = self._root / name
        if self._left[name] != _UNKNOWN:
            return _state_of(path) == self._left[name]
        last_alive = self._journal.stat().st_mtime + 2 * _HEARTBEAT_SECONDS
        return path.exists() and path.stat().st_mtime <= last_alive

    def restore(self) -> list[str]:
        """Put the old bytes back, and return a warning for each file that had to be left."""
        warnings = []
        for name in self._left:
            path, original = self._root / name, self._original(name)
            if _state_of(path) == _state_of(original):
                continue
            if not self._is_the_jobs(name):
                warning = f"{name} has changed since the job began, so it is left as it is."
                if original.exists():
                    kept = self._root / STATE / "originals" / time.strftime("%Y%m%d-%H%M%S") / name
                    kept.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(original, kept)
                    warning += f" Its earlier bytes are in {kept}."
                warnings.append(warning)
            elif original.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(original.read_bytes())
            else:
                path.unlink()
        self.accept()
        return warnings

    def originals(self) -> dict[str, bytes]:
        """The earlier bytes of each edited file."""
        paths = {name: self._original(name) for name in self._left}
        return {name: path.read_bytes() if path.exists() else b"" for name, path in paths.items()}

    def accept(self) -> None:
        """Let the edits stand."""
        self._journal.unlink(missing_ok=True)
        shutil.rmtree(self._folder, ignore_errors=True)
        self._left = {}
