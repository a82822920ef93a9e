"""The checkout's source files: how they differ from its commit, and a digest of them."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from tfci import git, upstream
from tfci.config.checkout import PROJECT_FILE, STATE
from tfci.files import sha256

_LARGEST_HASHED = 2**24


class SourceState(NamedTuple):
    modified: list[str]
    untracked: list[str]
    digest: str


class Sources:
    def __init__(self, root: Path, output_dir: Path) -> None:
        self._root = root
        folders = (os.path.relpath(output_dir, root), STATE, ".git", upstream.WHEEL_TEST_FOLDER)
        self._made_by_jobs = (*(f"{folder}/" for folder in folders), "bazel-", "MODULE.bazel.lock")

    def is_source(self, name: str) -> bool:
        return not name.startswith(self._made_by_jobs) and "__pycache__/" not in name

    def only_sources(self, names: Iterable[str]) -> list[str]:
        return list(filter(self.is_source, names))

    def all_files(self) -> list[str]:
        listed = git.paths(self._root, "ls-files", "--cached", "--others", "--exclude-standard")
        return self.only_sources(listed or self._walk())

    def modified_since(self, moment: float) -> list[str]:
        """List the tracked files that differ from the commit and were changed after `moment`."""
        paths = {name: self._root / name for name in self.only_sources(git.modified(self._root))}
        return [
            name for name, path in paths.items() if path.exists() and path.stat().st_ctime > moment
        ]

    def state(self, commit: str | None) -> SourceState:
        modified = self.only_sources(git.modified(self._root))
        untracked = self.only_sources(git.untracked(self._root))
        names = [*modified, *untracked] if commit else self.all_files()
        digest = hashlib.sha256(str(commit).encode())
        for name in sorted({*names, *upstream.LOCAL_RC_FILES}):
            # What env files decide is compared as settings.
            if not name.startswith((f"{upstream.ENVS}/", PROJECT_FILE)):
                digest.update(os.fsencode(f"{name}\0{_content(self._root / name)}\0"))
        return SourceState(modified, untracked, digest.hexdigest())

    def _walk(self) -> Iterator[str]:
        for folder, subfolders, files in os.walk(self._root):
            prefix = "" if folder == str(self._root) else f"{Path(folder).relative_to(self._root)}/"
            subfolders[:] = [name for name in subfolders if self.is_source(f"{prefix}{name}/")]
            yield from (prefix + file for file in files)


def _content(path: Path) -> str:
    try:
        status = path.stat()
        small = path.is_file() and status.st_size <= _LARGEST_HASHED
        return sha256(path) if small else f"{status.st_size} {status.st_mtime_ns}"
    except OSError as error:
        return f"error {error.errno}"
