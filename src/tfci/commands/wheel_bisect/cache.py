"""Downloaded wheels, kept in the user's cache folder for the next bisection."""

import hashlib
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from tfci.bazel.installing import cache_folder

LIMIT = 8 * 2**30


def folder() -> Path:
    return cache_folder() / "wheels"


def cached(key: str, download: Callable[[Path], None]) -> Path:
    """Return the wheel stored under `key`, first calling `download` to write it into a folder."""
    entry = folder() / hashlib.sha256(os.fsencode(key)).hexdigest()[:32]
    if not any(entry.glob("*.whl")):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with TemporaryDirectory(prefix="partial-", dir=folder()) as partial:
            download(Path(partial))
            entry.mkdir(exist_ok=True)
            for wheel in Path(partial).glob("*.whl"):
                wheel.replace(entry / wheel.name)
    entry.touch()
    _evict(keep=entry)
    return next(entry.glob("*.whl"))


def _evict(keep: Path) -> None:
    """Delete the least recently used entries, and killed runs' partial ones, down to LIMIT."""
    total = 0
    with suppress(FileNotFoundError):  # Another download is evicting too.
        for entry in sorted(folder().iterdir(), key=lambda entry: -entry.stat().st_mtime):
            total += sum(file.stat().st_size for file in entry.iterdir())
            if total > LIMIT and entry != keep:
                shutil.rmtree(entry, ignore_errors=True)
