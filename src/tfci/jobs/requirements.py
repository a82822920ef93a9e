"""Updating the lock file of each Python."""

import re
from collections.abc import Sequence

from tfci import common_steps as steps
from tfci.config.load import Config
from tfci.errors import UsageError
from tfci.jobs.stages import make_plan
from tfci.plan import Plan, UpdateLock
from tfci.upstream import REQUIREMENTS_UPDATER


def requirements(
    config: Config, pythons: Sequence[str] = (), *, every: bool = False, flags: Sequence[str] = ()
) -> Plan:
    if every:
        names = (path.name for path in config.root.glob("requirements_lock_3_*.txt"))
        minors = (re.fullmatch(r"requirements_lock_3_(\d+)\.txt", name) for name in names)
        pythons = [f"3.{minor}" for minor in sorted(int(match[1]) for match in minors if match)]
        if not pythons:
            raise UsageError(
                f"{config.root} has no requirements_lock_3_N.txt.", "Make one with --python 3.N."
            )
    elif not pythons:
        if not config.settings.python_version:
            raise UsageError("No Python is named.", "Give --python 3.12, --all, or a Python env.")
        pythons = [config.settings.python_version]
    for python in pythons:
        if not re.fullmatch(r"3\.\d+", python):
            raise UsageError(f"{python} is not a Python version.", "Write it as in --python 3.12.")
    return make_plan("requirements", config, [_update(config, p, flags) for p in pythons])


def _update(config: Config, python: str, flags: Sequence[str]) -> UpdateLock:
    settings = config.settings
    start = ("bazel", *settings.bazel_bazelrc_args, "run")
    end = ("--", *flags) if flags else ()
    if (
        config.root / REQUIREMENTS_UPDATER / "WORKSPACE"
    ).is_file() and not settings.bazel_requirements_target:
        # In older checkouts the updater is a workspace of its own, with a target for each Python.
        argv = (*start, f"//:requirements_{python.replace('.', '_')}.update", *end)
        return UpdateLock(
            argv=argv,
            python=python,
            cwd=config.root / REQUIREMENTS_UPDATER,
            where=steps.where(settings),
        )
    if not (config.root / REQUIREMENTS_UPDATER).is_dir():
        steps.require(
            settings, "bazel_requirements_target", f"this checkout has no {REQUIREMENTS_UPDATER}"
        )
    target = settings.bazel_requirements_target or f"//{REQUIREMENTS_UPDATER}:requirements.update"
    argv = (*start, target, f"--repo_env=HERMETIC_PYTHON_VERSION={python}", *end)
    return UpdateLock(argv=argv, python=python, where=steps.where(settings))
