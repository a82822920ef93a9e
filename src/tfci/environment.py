"""The one set of variables that child processes and libraries see.

Both read `os.environ`, so a job's variables are put there for as long as the job runs.
"""

import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache

_inherited: list[dict[str, str]] = []


def inherited() -> Mapping[str, str]:
    """Return the variables that tfci was started with, whichever job's are applied now."""
    return _inherited[0] if _inherited else os.environ


@contextmanager
def applied(variables: Mapping[str, str]) -> Iterator[None]:
    """Make these the only variables of this process, and put the earlier ones back afterwards."""
    _inherited.append(dict(os.environ))
    try:
        _replace(without_git_location(variables))
        yield
    finally:
        _replace(_inherited.pop())


def difference(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str | None]:
    """Return the variables to set, and with None to unset, to get from `before` to `after`."""
    return {n: after.get(n) for n in sorted({*before, *after}) if before.get(n) != after.get(n)}


def forget_git_location() -> None:
    _replace(without_git_location(os.environ))


def without_git_location(variables: Mapping[str, str]) -> dict[str, str]:
    """Drop GIT_DIR and its kin, which git sets in hooks and aliases.

    With them, a git command in a worktree or in the demo would act on the user's repository.
    """
    names = _git_location_names() if any(n.startswith("GIT_") for n in variables) else ()
    return {name: value for name, value in variables.items() if name not in names}


@cache
def _git_location_names() -> list[str]:
    listing = ""
    with suppress(OSError):  # Without git there is nothing to protect.
        ask = ["git", "rev-parse", "--local-env-vars"]
        listing = subprocess.run(ask, capture_output=True, text=True).stdout
    # git itself passes these two on to another repository: they hold `git -c` settings.
    return [n for n in listing.split() if n not in ("GIT_CONFIG_PARAMETERS", "GIT_CONFIG_COUNT")]


def _replace(variables: Mapping[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)
