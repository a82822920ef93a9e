"""The checkout's source files, and a digest that changes when they do."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from tfci import git
from tfci.bazel.flags import LOCAL_RC_FILES
from tfci.config.checkout import PROJECT_FILE, SCRIPTS, STATE
from tfci.files import sha256

_LARGEST_HASHED = 2**24


def _is_made_by_jobs(name: str, output_dir: str) -> bool:
    made = (f"{output_dir}/", f"{STATE}/", ".git/", "dist/", "bazel-", "MODULE.bazel.lock")
    return name.startswith(made) or "__pycache__/" in name


def _walk(root: Path, output_dir: str) -> Iterator[str]:
    for folder, subfolders, files in os.walk(root):
        prefix = "" if folder == str(root) else f"{Path(folder).relative_to(root)}/"
        subfolders[:] = [s for s in subfolders if not _is_made_by_jobs(f"{prefix}{s}/", output_dir)]
        yield from (prefix + file for file in files)


def all_files(root: Path, output_dir: Path) -> list[str]:
    skipped = os.path.relpath(output_dir, root)
    listed = git.paths(root, "ls-files", "--cached", "--others", "--exclude-standard")
    return [name for name in listed or _walk(root, skipped) if not _is_made_by_jobs(name, skipped)]


def sources_digest(root: Path, output_dir: Path, commit: str | None) -> str:
    """Env files are left out: what they decide is compared as settings."""
    skipped = os.path.relpath(output_dir, root)
    names = [*git.modified(root), *git.untracked(root)] if commit else all_files(root, output_dir)
    digest = hashlib.sha256(str(commit).encode())
    for name in sorted({*names, *LOCAL_RC_FILES}):
        if _is_made_by_jobs(name, skipped) or name.startswith((f"{SCRIPTS}/envs/", PROJECT_FILE)):
            continue
        digest.update(os.fsencode(f"{name}\0{_content(root / name)}\0"))
    return digest.hexdigest()


def _content(path: Path) -> str:
    try:
        status = path.stat()
        small = path.is_file() and status.st_size <= _LARGEST_HASHED
        return sha256(path) if small else f"{status.st_size} {status.st_mtime_ns}"
    except OSError as error:
        return f"error {error.errno}"
