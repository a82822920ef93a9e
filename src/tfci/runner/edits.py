"""Undoing a job's edits to the checkout, even on the run after a kill.

A file's old bytes reach the disk before a step can change it, and the journal says what the step
left. A file that no longer holds that has been changed by the user, and is left alone. Bytes that
are replaced are kept in `.tfci/kept`, so a wrong guess loses nothing.
"""

import json
import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tfci import git
from tfci.config.checkout import STATE
from tfci.errors import FileError
from tfci.files import replacing, sha256, write_atomically
from tfci.machine import cleaning_up

_FORMAT = 2
_ABSENT = "absent"
_UNKNOWN = "unknown"
"""The step was still running, so what it left is not known."""


def _state_of(path: Path) -> str:
    if path.is_symlink():
        return f"link to {path.readlink()}"
    return sha256(path) if path.is_file() else _ABSENT


def _duplicate(source: Path, target: Path) -> None:
    """Give a file a second name, which needs no free space, or else copy it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:
        shutil.copy(source, target, follow_symlinks=False)


class Edits:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._folder = root / STATE / "edits"
        self._journal = self._folder / "journal.json"
        self._left: dict[str, str] = {}
        """What the job left in each file."""
        if self._journal.exists():
            journal = json.loads(self._journal.read_bytes())
            self._left = journal["left"]
            if journal["format"] == 1:
                self._migrate()

    def _migrate(self) -> None:
        """Read a format 1 journal, which kept no modes, and listed files that no step named."""
        for name, state in self._left.items():
            if state == _UNKNOWN:
                self._left[name] = _state_of(self._original(name))
            with suppress(FileNotFoundError):
                shutil.copymode(self._root / name, self._original(name))

    def save_originals(self, names: Collection[str]) -> None:
        """Store these files' bytes, so that `restore` keeps them if the files have changed."""
        if new := set(names) - self._left.keys():
            self._folder.mkdir(mode=0o700, exist_ok=True)
            for name in new:
                self._keep_original(name)
                self._left[name] = _state_of(self._original(name))
            self._save()

    @contextmanager
    def watching(
        self,
        named: Collection[str],
        may_edit: Callable[[str], bool] | None = None,
        *,
        new_files: bool = False,
    ) -> Iterator[None]:
        """Note what the block does to the `named` files, and to tracked ones that `may_edit`.

        With `new_files`, also note the untracked files that it creates.
        """
        modified = set(filter(may_edit, git.modified(self._root))) if may_edit else set()
        untracked = set(git.untracked(self._root)) if new_files else None
        self.save_originals({*named, *modified})
        self._left.update(dict.fromkeys(named, _UNKNOWN))
        self._save()
        try:
            yield
        finally:
            with cleaning_up():
                if may_edit:
                    modified.update(filter(may_edit, git.modified(self._root)))
                if untracked is not None:
                    created = set(filter(may_edit, set(git.untracked(self._root)) - untracked))
                    self._left = dict.fromkeys(created, _UNKNOWN) | self._left
                    modified |= created
                self._note_changes({*named, *modified})

    @contextmanager
    def keeping(self, paths: Collection[Path], warn: Callable[[str], None]) -> Iterator[None]:
        """Keep a copy of each of these files that the block replaces for good."""
        states = {path: _state_of(path) for path in paths}
        copies = {path: self._keep(path, shutil.copy) for path in paths}
        try:
            yield
        finally:
            for path, copy in copies.items():
                if _state_of(path) != states[path]:
                    warn(f"The job replaced {path}. Its earlier bytes are in {copy}.")

    def originals(self) -> dict[str, bytes]:
        """Return the earlier bytes of each file that the job has edited."""
        paths = {name: self._original(name) for name in self._left}
        edited = {name: path for name, path in paths.items() if self._left[name] != _state_of(path)}
        return {name: path.read_bytes() if path.exists() else b"" for name, path in edited.items()}

    def accept(self) -> None:
        """Let the edits stand."""
        self._journal.unlink(missing_ok=True)
        shutil.rmtree(self._folder, ignore_errors=True)
        self._left = {}

    def restore(self, say: Callable[[str], None], warn: Callable[[str], None]) -> None:
        """Put the old bytes back, each file in one atomic step."""
        for name, left in self._left.items():
            try:
                self._restore(name, left, say, warn)
            except OSError as error:
                raise FileError(
                    f"Cannot put {name} back: {error.strerror}. It still holds the job's edit, and "
                    f"the earlier bytes of each edited file are in {self._original('')}.",
                    "Fix that, and the next run or `tfci clean` puts them back.",
                ) from None
        self.accept()

    def _restore(
        self, name: str, left: str, say: Callable[[str], None], warn: Callable[[str], None]
    ) -> None:
        path, original = self._root / name, self._original(name)
        now, before = _state_of(path), _state_of(original)
        if now == before:
            return
        if left not in (now, _UNKNOWN):
            kept = f" Its earlier bytes are in {self._keep(original)}." if before != _ABSENT else ""
            warn(f"{name} has changed since the job began, so it is left as it is.{kept}")
            return
        kept = f" The bytes that it replaces are in {self._keep(path)}." if now != _ABSENT else ""
        if before == _ABSENT:
            path.unlink()
        else:
            with replacing(path) as partial:
                _duplicate(original, partial)
                os.utime(partial, follow_symlinks=False)
        (warn if left == _UNKNOWN else say)(f"Put {name} back as it was before the job.{kept}")

    def _original(self, name: str) -> Path:
        return self._folder / "originals" / name

    def _save(self) -> None:
        write_atomically(self._journal, json.dumps({"format": _FORMAT, "left": self._left}))

    def _keep_original(self, name: str) -> None:
        path, original = self._root / name, self._original(name)
        original.unlink(missing_ok=True)
        if _state_of(path) != _ABSENT:
            original.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, original, follow_symlinks=False)
            with suppress(PermissionError):  # Only root can, and only root needs to.
                os.lchown(original, path.lstat().st_uid, path.lstat().st_gid)

    def _keep(self, path: Path, copy: Callable[[Path, Path], object] = _duplicate) -> Path:
        """Keep a file's present bytes for good, where only this user can read them."""
        folder = self._root / STATE / "kept"
        folder.mkdir(mode=0o700, exist_ok=True)
        kept = folder / f"{path.name}.{'link' if path.is_symlink() else sha256(path)[:12]}"
        kept.unlink(missing_ok=True)
        copy(path, kept)
        return kept

    def _note_changes(self, names: set[str]) -> None:
        for name in names:
            path, original = self._root / name, self._original(name)
            if name not in self._left:  # It was as committed until this step.
                original.parent.mkdir(parents=True, exist_ok=True)
                original.write_bytes(git.committed_bytes(self._root, name))
                with suppress(FileNotFoundError):
                    shutil.copymode(path, original)
            self._left[name] = _state_of(path)
            if self._left[name] == _state_of(original):
                del self._left[name]
                original.unlink(missing_ok=True)
        self._save()
