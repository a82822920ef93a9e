"""The whole bisection: listing the versions, searching them, and comparing the last two."""

import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from tfci.commands.search import find_first_bad
from tfci.commands.wheel_bisect.candidates import Downloads, Installed, Script, Versions
from tfci.commands.wheel_bisect.sources import Bucket, Indexes, Source
from tfci.commands.wheel_bisect.venvs import Venvs, differences
from tfci.commands.wheel_bisect.versions import versions_between
from tfci.config.checkout import VENVS
from tfci.config.load import Config
from tfci.errors import CheckError, InspectionError, UsageError
from tfci.jobs.any import script_words
from tfci.machine import Argv, Host, time_limit
from tfci.report import terminal
from tfci.report.release import print_progress
from tfci.report.summary import plain
from tfci.report.wheels import difference_lines
from tfci.runner.session import job_environment, session
from tfci.wheels.diff import compare
from tfci.wheels.inspection import read_surface
from tfci.wheels.install.installer import open_installer
from tfci.wheels.install.pip import Pip
from tfci.wheels.interpreter import Python, find_python
from tfci.wheels.surface import Surface
from tfci.wheels.threads import thread_pool

_IMPORT_SECONDS = 120


@dataclass(frozen=True)
class WheelSearch:
    wanted: Requirement
    python: Python
    source: Source
    versions: list[Version]
    script: Script


def prepare(
    config: Config, project: str, bucket: str | None, good: str, bad: str, script: Script
) -> WheelSearch:
    """Check the command line, and list the versions from `good` to `bad`."""
    wanted, settings = _requirement(project), config.settings
    with job_environment(config):
        python = find_python(settings.python_version or "{}.{}".format(*sys.version_info), Host())
        pip = Pip(python, Host(), settings.python_verify_pip_install_args, Path.cwd())
        source: Source = (
            Bucket(wanted.name, bucket, python, print_progress)
            if bucket
            else Indexes(wanted.name, pip)
        )
    if not source.versions:
        raise UsageError(
            f"{wanted.name} has no wheels in {source.place}.",
            "Check the name, and `pip config list` or --bucket.",
        )
    return WheelSearch(wanted, python, source, versions_between(source.versions, good, bad), script)


def find_script(text: str, seconds: float) -> Script:
    program, *arguments = script_words(text, Path.cwd()) or [""]
    if not Path(program).is_file():
        raise UsageError(
            f"The script {program} does not exist." if program else "--wheels needs a script.",
            "Give --script FILE, which exits with 0 where the version is good.",
        )
    return Script([str(Path(program).absolute()), *arguments], seconds)


def _requirement(project: str) -> Requirement:
    try:
        wanted = Requirement(project)
        if not (wanted.specifier or wanted.url or wanted.marker):
            return wanted
    except InvalidRequirement:
        pass
    raise UsageError(
        f"{project!r} is not a project's name.",
        "Write it as in tf-nightly-cpu or 'tf-nightly[and-cuda]', with no version.",
    )


def show_plan(search: WheelSearch, as_json: bool) -> None:
    names = list(map(str, search.versions))
    if as_json:
        facts = {"project": search.wanted.name, "good": names[0], "bad": names[-1]}
        terminal.print_json({"job": "bisect", **facts, "versions": names})
        return
    terminal.say(
        f"{len(names)} versions of {search.wanted.name}, from {names[0]} to {names[-1]}, take "
        f"about {2 + (len(names) - 2).bit_length()} runs of `{shlex.join(search.script.command)}`, "
        f"with Python {search.python.series}."
    )


def bisect_wheels(search: WheelSearch, repeat: int, config: Config, as_json: bool) -> None:
    names, folder = list(map(str, search.versions)), config.root / VENVS / "bisect"
    pip_args = config.settings.python_verify_pip_install_args
    with (
        session("bisect", config, as_json) as run,
        open_installer(folder, Host(), run.log, pip_args) as installer,
        thread_pool(2) as pool,
    ):
        downloads, details = Downloads(search.source, pool), run.record.details
        venvs = Venvs(installer, search.python, search.wanted, config.settings.whl_test_requires)
        versions = Versions(names, search.script, downloads, venvs, run)
        try:
            find_first_bad(versions, names[0], names[-1], repeat, run)
        except CheckError:
            # Where skips hide the first bad version, the range of commits is still worth having.
            if "suspects" in details:
                _describe_ends(search, versions, config, details)
            raise
        finally:
            downloads.want()
        _describe_ends(search, versions, config, details)


def _describe_ends(
    search: WheelSearch, versions: Versions, config: Config, details: dict[str, Any]
) -> None:
    """Add to the record how the last good and the first bad wheel differ, and what to do next."""
    names = versions.ends
    good, bad = (versions.installed[name] for name in names)
    with thread_pool(2) as pool:
        (old, good_commit), (new, bad_commit) = pool.map(
            lambda name: _examine(versions.installed[name], search.source.commit(Version(name))),
            names,
        )
    changed = differences(good.dependencies, bad.dependencies)
    details.update(last_good=names[0], changed_dependencies=changed)
    details.update(good_commit=good_commit, bad_commit=bad_commit)
    lines = [f"The last good version is {names[0]}"]
    if changed:
        lines.append(
            f"The two needed other dependencies, which may be the cause: {', '.join(changed)}"
        )
    if old and new:
        lines += ["", *map(plain, difference_lines(old, new, compare(old, new), only_changes=True))]
    if good_commit and bad_commit and good_commit != bad_commit:
        details["next"] = _next_command(search, config, good_commit, bad_commit, new)
        lines += ["", "To find the commit, run this in a checkout:", f"  {details['next']}"]
    elif good_commit and bad_commit:
        lines.append(f"Both were built from {good_commit}, so the cause is not in the sources.")
    details["conclusion"] += lines


def _examine(installed: Installed, commit: str | None) -> tuple[Surface | None, str | None]:
    """Return a wheel's surface, and its commit: the given one, or the one that it names itself."""
    try:
        surface = read_surface(installed.wheel)
    except InspectionError:
        return None, commit
    if not commit:
        venv, packages = installed.venv, [name for name in surface.modules if "." not in name]
        with time_limit(_IMPORT_SECONDS) as late:
            argv: Argv = [venv.python, "-I", venv.programs / "print_commit.py", *packages]
            found = re.search(r"(?m)^commit: (\w+)$", venv.run(argv, None, cancel=late).output)
        commit = found[1] if found else None
    return surface, commit


def _next_command(
    search: WheelSearch, config: Config, good: str, bad: str, surface: Surface | None
) -> str:
    """Return the command that builds each commit's wheel, and runs the same script against it."""
    python = search.python
    system = "macos" if python.system == "Darwin" else "linux"
    arch = "arm64" if python.processor in ("arm64", "aarch64") else "x86"
    envs = config.envs or [f"py{python.series.replace('.', '')}"]
    if not any(re.search("linux|macos", name) for name in envs):
        envs = [envs[0], f"{system}_{arch}", *envs[1:], "no_docker"]
    # Sources beside the script would hide the installed package.
    folder, modules = Path(search.script.argv[0]).parent, surface.modules if surface else []
    is_hidden = any((folder / name).is_dir() for name in modules if "." not in name)
    test = shlex.quote("PYTHONSAFEPATH=1 " * is_hidden + shlex.join(search.script.command))
    # Only the script is to decide, so the job's other checks are off.
    others = ("BAZEL_TEST", "IMPORT_TEST", "SIZE_LIMIT")
    settings = [f"TFCI_WHL_TEST_COMMAND={test}", *(f"TFCI_WHL_{name}_ENABLE=0" for name in others)]
    arguments = ["-e", ",".join(envs), "--good", good, "--bad", bad, "--script", "wheel"]
    return f"{' '.join(settings)} tfci bisect {shlex.join(arguments)}"
