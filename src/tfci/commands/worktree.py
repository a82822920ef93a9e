"""Another commit of the checkout, in a folder of its own, so that the user's is never touched."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from tfci import environment, git
from tfci.bazel.flags import CommandLine, value_of
from tfci.bazel.installing import cache_folder, with_own_tools
from tfci.bazel.rc_files import expanded_flags
from tfci.config.checkout import EnvFile, env_files
from tfci.config.load import Config
from tfci.docker.engine import container_name, mount_option, remove_container
from tfci.errors import TfciError, UsageError
from tfci.machine import Host, cleaning_up
from tfci.plan import Plan, StartContainer, Step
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
    """Return a checkout's worktree. Its path never changes, as Bazel keys its cache by it."""
    inside = git.try_output(root, "rev-parse", "--show-prefix") or ""
    return _top(root) / inside


def envs_for_copy(names: list[str], root: Path) -> list[str]:
    """Point tracked env files at the worktree's copies, and untracked ones at the user's own."""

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
        git.output(root, "worktree", "add", "--force", "--detach", top, commit)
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


def check_out(root: Path, commit: str) -> None:
    """Move the worktree of `root` to a commit, with that commit's submodules."""
    top = _top(root)
    current = _submodules(top, commit)
    for path in set(_submodules(top, "HEAD").values()) - set(current.values()):
        if top in (top / path).resolve().parents:  # git would leave its files behind.
            shutil.rmtree(top / path, ignore_errors=True)
    git.output(top, "checkout", "--quiet", "--force", "--no-recurse-submodules", "--detach", commit)
    if not current:
        return
    # Unlike `--init`, this setting leaves alone the config that the user's checkout shares.
    update = ["-c", "submodule.active=.", "submodule", "update", "--force", "--recursive"]
    local = _local_clones(root, current)
    if git.try_output(top, *local, *update) is None and git.try_output(top, *update) is None:
        raise UsageError(
            f"The submodules of {commit[:12]} cannot be fetched.",
            "Run `git submodule update --init --recursive` at that commit to see why.",
        )


def _submodules(top: Path, commit: str) -> dict[str, str]:
    """Map each submodule's name to its path."""
    pattern = r"^submodule\..*\.path$"
    entries = git.paths(top, "config", f"--blob={commit}:.gitmodules", "--get-regexp", pattern)
    pairs = (entry.split("\n", 1) for entry in entries)
    return {key.removeprefix("submodule.").removesuffix(".path"): path for key, path in pairs}


def _local_clones(root: Path, names: Iterable[str]) -> list[str]:
    """Return the options with which git takes submodules from the checkout, not the network."""
    options = ["-c", "protocol.file.allow=always"]
    for name in names:
        url = git.try_output(root, "config", f"submodule.{name}.url")
        clone = root / git.output(root, "rev-parse", "--git-path", f"modules/{name}")
        if url and clone.is_dir():
            options += ["-c", f"url.{clone}.insteadOf={url}"]
    return options


def with_disk_cache_of(root: Path, plan: Plan, config: Config) -> Plan:
    """Make a plan for the worktree use the disk cache of the checkout at `root`.

    The cache's path is usually relative, and so names an empty folder of the worktree.
    """
    settings = config.settings
    command = CommandLine(
        "bazel", settings.bazel_bazelrc_args, "build", settings.bazel_common_args, ()
    )
    given = value_of("disk_cache", expanded_flags(config.root, command, "disk_cache")) or ""
    given = given.removeprefix("%workspace%/").removeprefix(f"{config.root}/")
    cache = Path(os.path.normpath(root / given))
    if given.startswith("~") or root not in cache.parents:
        return plan
    if not cache.exists():
        cache.mkdir(parents=True)
        inventory_of(root).caches.add(cache)
        inventory_of(root).save()
    link = config.root / cache.relative_to(root)
    if not link.exists():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(cache)

    def mount(step: Step) -> list[Step]:
        if isinstance(step, StartContainer):
            return [replace(step, arguments=(*step.arguments, mount_option("bind", cache, cache)))]
        return [step]

    return plan.with_steps(mount)


def _remove(root: Path, top: Path) -> None:
    git.try_output(root, "worktree", "remove", "--force", "--force", top)
    shutil.rmtree(top, ignore_errors=True)
