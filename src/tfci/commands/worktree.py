"""Another commit of the checkout, in a folder of its own, so that the user's is never touched."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tfci import environment, git
from tfci.bazel.installing import cache_folder, with_own_tools
from tfci.config.checkout import EnvFile, env_files
from tfci.docker.engine import container_name, remove_container
from tfci.errors import TfciError, UsageError
from tfci.machine import Host, cleaning_up
from tfci.runner.inventory import inventory_of


def require_commit(root: Path, revision: str) -> str:
    commit = git.resolve(root, revision)
    if not commit:
        raise UsageError(
            f"{root} has no commit {revision!r}.",
            f"Check the name, or fetch it: `git fetch origin {revision}`.",
        )
    return commit


def worktree_root(root: Path) -> Path:
    """Always the same path for a checkout, as Bazel keys its cache by the path."""
    inside = git.ask(root, "rev-parse", "--show-prefix") or ""
    return _top(root) / inside


def envs_for_copy(names: list[str], root: Path) -> list[str]:
    """Each commit brings its own env files. One that git does not track stays the user's."""

    def portable(file: EnvFile) -> str:
        if not (file.path.is_relative_to(root) and git.paths(root, "ls-files", str(file.path))):
            return str(file.path)
        return str(worktree_root(root) / file.path.relative_to(root))

    return [portable(file) for file in env_files(names, root) if file.name in names]


def _top(root: Path) -> Path:
    return cache_folder().resolve() / "worktrees" / container_name(root)


@contextmanager
def worktree(root: Path, commit: str) -> Iterator[Path]:
    """Yield the root of a detached copy at `commit`. Call it with the checkout's lock held."""
    top, copy = _top(root), worktree_root(root)
    _remove(root, top)  # A killed run leaves its copy behind.
    try:
        git.demand(root, "worktree", "add", "--force", "--detach", top, commit)
        yield copy
    finally:
        with cleaning_up(), suppress(TfciError):
            if (engine := inventory_of(copy).engine) is not None:
                with environment.applied({**os.environ, **engine}):
                    remove_container(copy, with_cache=False)
            elif any(copy.glob("bazel-*")):
                Host(with_own_tools(os.environ, copy)).run(["bazel", "shutdown"], cwd=copy)
        with cleaning_up():
            _remove(root, top)


def _remove(root: Path, top: Path) -> None:
    git.ask(root, "worktree", "remove", "--force", "--force", top)
    shutil.rmtree(top, ignore_errors=True)
