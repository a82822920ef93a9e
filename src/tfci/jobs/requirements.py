"""Updating the lock files of each Python."""

import re
from collections.abc import Iterable, Iterator, Sequence

from tfci import common_steps as steps
from tfci import git
from tfci.config.checkout import PROJECT_FILE
from tfci.config.load import Config
from tfci.config.rules_python import python_flags
from tfci.errors import SettingsError, UsageError
from tfci.jobs.stages import make_plan
from tfci.plan import Plan, Step, UpdateLock
from tfci.upstream import REQUIREMENTS_UPDATER

_PYTHON_IN_NAME = re.compile(r"(?<!\d)3[._]?([89]|[12]\d)(?!\d)")


def requirements(
    config: Config, pythons: Sequence[str] = (), *, every: bool = False, flags: Sequence[str] = ()
) -> Plan:
    if every:
        pythons = _locked_pythons(config)
    elif not pythons:
        if not config.settings.python_version:
            raise UsageError("No Python is named.", "Give --python 3.12, --all, or a Python env.")
        pythons = [config.settings.python_version]
    for python in pythons:
        if not re.fullmatch(r"3\.\d+", python):
            raise UsageError(f"{python} is not a Python version.", "Write it as in --python 3.12.")
    updates = [step for python in pythons for step in _updates(config, python, flags)]
    return make_plan("requirements", config, updates)


def _pythons_in(names: Iterable[str]) -> list[str]:
    """Return the versions that these names hold, as `lock_3_12.txt` and `//py312:update` do."""
    minors = {int(minor) for name in names for minor in _PYTHON_IN_NAME.findall(name)}
    return [f"3.{minor}" for minor in sorted(minors)]


def _locked_pythons(config: Config) -> list[str]:
    """Go by the targets' names, or else by the lock files at the root, or else in any folder."""
    elsewhere = ("ls-files", "--cached", "--others", "--exclude-standard", "*requirements*.txt")
    pythons = (
        _pythons_in(config.settings.bazel_requirements_target)
        or _pythons_in(path.name for path in config.root.glob("requirements_lock_3_*.txt"))
        or _pythons_in(git.paths(config.root, *elsewhere, "*lock*.txt"))
    )
    if not pythons:
        raise UsageError(
            f"No lock file in {config.root} names a Python, as requirements_lock_3_N.txt does.",
            "Name the Python with --python 3.N.",
        )
    return pythons


def _updates(config: Config, python: str, flags: Sequence[str]) -> Iterator[Step]:
    settings = config.settings
    start, where = ("bazel", *settings.bazel_bazelrc_args, "run"), steps.where(settings)
    end = ("--", *flags) if flags else ()
    updater = config.root / REQUIREMENTS_UPDATER
    if (updater / "WORKSPACE").is_file() and not settings.bazel_requirements_target:
        # In older checkouts the updater is a workspace of its own, with a target for each Python.
        argv = (*start, f"//:requirements_{python.replace('.', '_')}.update", *end)
        yield UpdateLock(argv=argv, python=python, cwd=updater, where=where)
        return
    choice = (f"--repo_env=HERMETIC_PYTHON_VERSION={python}", *python_flags(settings, python))
    targets = _targets(config, python)
    yield from steps.check_python(settings, python, choice)
    for target in targets:
        yield UpdateLock(argv=(*start, target, *choice, *end), python=python, where=where)


def _targets(config: Config, python: str) -> list[str]:
    """Return the updaters that are named for this Python, or for none."""
    given = config.settings.bazel_requirements_target
    if not given and (config.root / REQUIREMENTS_UPDATER).is_dir():
        return [f"//{REQUIREMENTS_UPDATER}:requirements.update"]
    if not (given or config.envs) and (config.root / PROJECT_FILE).is_file():
        raise SettingsError(
            f"No env is listed, so {PROJECT_FILE} and its updaters were not read.",
            f"Add -e py{python.replace('.', '')},PLATFORM, with a platform env such as linux_x86.",
        )
    purpose = f"this checkout has no {REQUIREMENTS_UPDATER}"
    steps.require(config.settings, "bazel_requirements_target", purpose)
    targets = [target for target in given if python in (_pythons_in([target]) or [python])]
    if not targets:
        raise SettingsError(
            f"Each target of TFCI_BAZEL_REQUIREMENTS_TARGET is for a Python other than {python}.",
            f"Add one for {python}, or give --all.",
        )
    return targets
