"""The checkout's state folder: its format, the lock of a run, and scratch space."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from tfci.bazel.invoking import locale_for
from tfci.config.checkout import SCRATCH, STATE
from tfci.errors import BusyError, MachineError
from tfci.files import write_atomically
from tfci.machine import Machine

FORMAT = 2
"""A folder with no `format` file is at format 1."""


@contextmanager
def locked(root: Path) -> Iterator[None]:
    """Hold the checkout. The system frees the lock however this process ends."""
    state = root / STATE
    state.mkdir(exist_ok=True)
    lock = FileLock(state / "lock", timeout=0, is_singleton=True)
    holder = state / "holder"
    try:
        lock.acquire()
    except Timeout:
        process = f" (process {holder.read_text()})" if holder.exists() else ""
        raise BusyError(
            f"Another tfci run{process} is already using {root}.",
            "Wait for it or stop it. To run two jobs at once, use `git worktree add`.",
        ) from None
    outermost = lock.lock_counter == 1
    try:
        if outermost:
            shutil.rmtree(root / SCRATCH, ignore_errors=True)
            _claim(state)
            holder.write_text(str(os.getpid()))
        yield
    finally:
        if outermost:
            shutil.rmtree(root / SCRATCH, ignore_errors=True)
        lock.release()


def _claim(state: Path) -> None:
    marker = state / "format"
    found = marker.read_text().strip() if marker.exists() else ""
    if found.isdigit() and int(found) > FORMAT:
        raise MachineError(f"A newer tfci wrote {state}, in format {found}.", "Upgrade tfci.")
    if found != str(FORMAT):
        write_atomically(state / ".gitignore", "*\n")
        write_atomically(marker, f"{FORMAT}\n")


def bazel_locale(root: Path, machine: Machine) -> dict[str, str]:
    """Return the variables that each Bazel command needs if the checkout's path has accents."""
    if variables := locale_for(root, root / STATE / "locale", machine):
        _claim(root / STATE)  # `init` and `doctor` come here without the lock.
    return variables


@contextmanager
def scratch(root: Path) -> Iterator[Path]:
    """Yield a private folder that the container sees at the same path."""
    (root / SCRATCH).mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root / SCRATCH, ignore_cleanup_errors=True) as folder:
        yield Path(folder)
