"""Running git in a checkout, which need not be a repository."""

import os
import subprocess
from pathlib import Path

from tfci.errors import UsageError
from tfci.machine import capture


def _run(root: Path, arguments: tuple[str | Path, ...]) -> tuple[int, str, str]:
    variables = {**os.environ, "LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0"}
    done = capture(["git", *arguments], cwd=root, env=variables)
    return done.returncode, done.stdout.removesuffix("\n"), done.stderr.strip()


def try_output(root: Path, *arguments: str | Path) -> str | None:
    """Run git and return its output, or None if it fails or this is not a repository."""
    if not any((folder / ".git").exists() for folder in (root, *root.parents)):
        return None
    code, printed, _ = _run(root, arguments)
    return None if code else printed


def output(root: Path, *arguments: str | Path, accept: tuple[int, ...] = (0,)) -> str:
    """Run git and return its output. Raise if it exits with a code that is not in `accept`."""
    code, printed, complaint = _run(root, arguments)
    if code not in accept:
        raise UsageError(
            f"`git {arguments[0]}` failed in {root}: {complaint or printed}",
            "This command needs a git checkout that has the commits it names.",
        )
    return printed


def paths(root: Path, command: str, *arguments: str) -> list[str]:
    """Return the paths that a git command lists, whatever characters they hold."""
    return (try_output(root, command, "-z", *arguments) or "").split("\0")[:-1]


def modified(root: Path) -> list[str]:
    return paths(root, "diff", "--name-only", "--no-renames", "--relative", "HEAD")


def untracked(root: Path) -> list[str]:
    return paths(root, "ls-files", "--others", "--exclude-standard")


def resolve(root: Path, revision: str) -> str | None:
    return try_output(
        root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"
    )


def head_commit(root: Path) -> str | None:
    return resolve(root, "HEAD")


def committed_bytes(root: Path, name: str) -> bytes:
    """Return the file as `git checkout` would write it, with its line ends converted."""
    argv = ["git", "cat-file", "--filters", f"HEAD:./{name}"]
    return subprocess.run(argv, cwd=root, capture_output=True).stdout
