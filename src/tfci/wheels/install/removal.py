"""Deleting a venv's tens of thousands of files, without making the user wait."""

import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

_TRASH = "trash-"
_BRIEF_SECONDS = 0.1


def discard(paths: Iterable[Path], beside: Path, *, wait: bool = False) -> None:
    """Move the paths to a folder next to `beside`, and delete that in a process that outlives tfci.

    It also deletes what an earlier such process left when it was killed.
    """
    if not (paths := list(paths)):
        return
    trash = Path(mkdtemp(prefix=_TRASH, dir=beside.parent))
    for path in paths:
        path.rename(trash / path.name)
    quiet = subprocess.DEVNULL
    argv: list[str | Path] = ["rm", "-rf", "--", *beside.parent.glob(f"{_TRASH}*")]
    remover = subprocess.Popen(
        argv, cwd="/", stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True
    )
    with suppress(subprocess.TimeoutExpired):
        remover.wait(None if wait else _BRIEF_SECONDS)
