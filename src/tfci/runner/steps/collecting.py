"""The steps that bring what a build made, and nothing older, into the output folder."""

import os
import re
import shutil
import sys
from collections.abc import Collection
from dataclasses import replace
from fnmatch import fnmatch
from itertools import pairwise
from pathlib import Path

from tfci import plan
from tfci.bazel.events import Events, local_path
from tfci.errors import SettingsError, StepError
from tfci.files import replacing
from tfci.machine import Host, Machine
from tfci.runner.context import Build, Context
from tfci.runner.inventory import VERIFY_CHECK
from tfci.runner.state import bazel_locale, scratch
from tfci.runner.steps.bazel import run_bazel
from tfci.runner.steps.commands import keep_uncommitted_work, run_command, run_program
from tfci.runner.steps.pythons import require_wheels_for
from tfci.runner.steps.verifying import inspect_built, inspect_built_sdist
from tfci.wheels.interpreter import find_python
from tfci.wheels.threads import thread_pool

_COMMON_ARGS = "TFCI_BAZEL_COMMON_ARGS"
_SETUPTOOLS_CONFIG = "DIST_EXTRA_CONFIG"
# It needs no `find`, which an image may lack, and no `**`, which bash 3.2 does.
_FIND_NEWER = """
walk() {
  for f in "$1"/*; do
    if [[ -d $f && ! -L $f ]]; then walk "$f" "$2"
    elif [[ $f == *.whl && ! $2 -nt $f ]]; then echo "$f"; fi
  done
}
walk "$@"
"""


def collect_wheels(step: plan.CollectWheels, context: Context) -> None:
    if step.instead_of and not context.builds:
        context.outputs.set_earlier_wheels_aside()
        run_command(step.instead_of, context)
        return
    build = _last_build(context, ".whl")
    wheels = _outputs_of(build, context, ".whl") or _newer_wheels(build, step.folder, context)
    wheels = [wheel for wheel in wheels if fnmatch(wheel.name.lower(), step.pattern.lower())]
    if not wheels:
        raise _nothing_built(build, "wheel")
    machine = context.machine(build.step)
    named = [(_stamped_name(wheel, machine, context), wheel) for wheel in wheels]
    if step.python:
        require_wheels_for(step.python, dict(named))
    _require_stamp(step.stamp, dict(named))
    _refuse_duplicate_names(named, machine)
    digests = {name: build.events.digests.get(wheel, "") for name, wheel in named}
    context.outputs.set_earlier_wheels_aside(digests)
    _collect(dict(named), machine, context, digests)


def package(step: plan.Package, context: Context) -> None:
    """Run a project's packaging command with an empty folder, and collect what it leaves there."""
    from tfci.release.targets import dist_named

    common = " ".join([context.config.variables.get(_COMMON_ARGS, ""), *step.flags])
    machine = context.machine(step)
    python = find_python(step.python, machine)
    with scratch(context.root) as folder, scratch(context.root) as setuptools:
        # setuptools packs whatever an earlier build left in `build/`, so it gets an empty folder.
        (setuptools / "setup.cfg").write_text(
            f"[build]\nbuild_base = {setuptools / 'build'}\n".replace("%", "%%"), "utf-8"
        )
        env = {"WHEEL_DIR": str(folder), "PYTHON": python.path, _COMMON_ARGS: common}
        env |= bazel_locale(context.root, machine)
        if _SETUPTOOLS_CONFIG not in context.config.variables:
            env[_SETUPTOOLS_CONFIG] = str(setuptools / "setup.cfg")
        keep_uncommitted_work(context)
        run_program(replace(step, env=env), list(step.argv), context)
        wheels = {path.name: path for path in sorted(folder.glob("*.whl"))}
        if not wheels:
            raise StepError(
                "TFCI_WHL_BUILD_COMMAND left no wheel in $WHEEL_DIR.",
                'Have it write its wheels to "$WHEEL_DIR", and put the command in single quotes.',
            )
        require_wheels_for(step.python, wheels)
        _require_stamp(step.stamp, wheels)
        sdists = {path: dist for path in folder.glob("*.tar.gz") if (dist := dist_named(path.name))}
        waived = {
            path.name: inspect_built_sdist(path, dist, context) for path, dist in sdists.items()
        }
        context.outputs.set_earlier_wheels_aside()
        _collect(wheels | {path.name: path for path in sdists}, Host(), context)
    _mark_inspected(waived, context)


def _require_stamp(stamp: str, names: Collection[str]) -> None:
    """Refuse a build in which no wheel has the version that it was told to stamp."""
    if not stamp:
        return
    from packaging.utils import canonicalize_version

    version = canonicalize_version(stamp, strip_trailing_zero=False).replace("-", "_")
    # A local version's "+" is escaped in some file names.
    if not any(version.partition("+")[0] in name.partition("-")[2] for name in names):
        raise SettingsError(
            f"TFCI_WHL_STAMP_VERSION asks for {stamp}, but the build made {', '.join(names)}.",
            "Take the wheel's version from Bazel's --embed_label, or empty that setting.",
        )


def _stamped_name(wheel: Path, machine: Machine, context: Context) -> str:
    """Return a wheel's proper name. Bazel names a stamped one before its {KEYS} have values."""
    if "{" not in wheel.name:
        return wheel.name
    from tfci.wheels.zip.archive import open_archive

    with scratch(context.root) as folder:
        _copy_out(machine, wheel, folder / wheel.name)
        with open_archive(folder / wheel.name) as archive:
            infos = (re.fullmatch(r"([^/]+)\.dist-info/WHEEL", name) for name in archive.files)
            info = next(filter(None, infos), None)
    return "-".join([info[1], *wheel.name.split("-")[-3:]]) if info else wheel.name


def _refuse_duplicate_names(named: list[tuple[str, Path]], machine: Machine) -> None:
    """Refuse two wheels of one name, unless they are copies, as a target's and its `.dist`'s."""
    for (name, one), (other_name, other) in pairwise(sorted(named)):
        if name == other_name and machine.run(["cmp", one, other]).code == 1:
            raise StepError(
                f"The build made two different wheels named {name}: {one} and {other}.",
                "Build only one of their targets.",
            )


def collect_archives(step: plan.CollectArchives, context: Context) -> None:
    build = _last_build(context, ".tar.gz", ".zip")
    archives = {}
    for archive in _outputs_of(build, context, ".tar.gz", ".zip"):
        extension = ".zip" if archive.suffix == ".zip" else ".tar.gz"
        archives[f"{archive.name.removesuffix(extension)}{step.suffix}{extension}"] = archive
    if not archives:
        raise _nothing_built(build, ".tar.gz or .zip archive")
    _collect(archives, context.machine(build.step), context)


def retag(step: plan.Retag, context: Context) -> None:
    if step.folder:
        made = sorted(step.folder.glob("*.whl"))
    else:
        made = _outputs_of(_last_build(context, ".whl"), context, ".whl")
    if len(made) != 1 or not made[0].name.endswith("-none-any.whl"):
        names = ", ".join(wheel.name for wheel in made) or "no wheel"
        raise StepError(f"The build made {names}.", "It must make one *-none-any.whl.")
    with scratch(context.root) as folder:
        pure = folder / "pure" / made[0].name
        _copy_out(context.machine(step), made[0], pure)
        wheels = [_retagged(pure, tag, folder) for tag in dict.fromkeys(step.tags)]
        waived = {wheel.name: inspect_built(wheel, context) for wheel in wheels}
        context.outputs.set_earlier_wheels_aside()
        _collect({wheel.name: wheel for wheel in wheels}, Host(), context)
    _mark_inspected(waived, context)


def _mark_inspected(waived: dict[str, list[str]], context: Context) -> None:
    for name, waivers in waived.items():
        context.outputs.mark_verified(
            context.outputs.folder / name, [VERIFY_CHECK, "inspect"], waivers
        )


def _collect(
    files: dict[str, Path],
    machine: Machine,
    context: Context,
    digests: dict[str, str] | None = None,
) -> None:
    with thread_pool(1) as pool:
        origin = pool.submit(context.origin)
        for name, source in files.items():
            target = context.outputs.folder / name
            if not context.outputs.inventory.is_untouched_copy(target, (digests or {}).get(name)):
                context.outputs.make_room(target)
                _copy_out(machine, source, target)
            context.outputs.add_built(target, origin.result(), needs_verifying=True)


def _last_build(context: Context, *suffixes: str) -> Build:
    """Return the latest build that made such a file, or else the latest."""
    if not context.builds:
        raise StepError("There is no Bazel build to collect from.", "Build before copying.")
    makers = [build for build in context.builds if _uris(build.events, suffixes)]
    return (makers or context.builds)[-1]


def _uris(events: Events, suffixes: tuple[str, ...]) -> list[str]:
    return [uri for name, uri in events.artifacts if name.endswith(suffixes)]


def _outputs_of(build: Build, context: Context, *suffixes: str) -> list[Path]:
    """List a build's outputs of these kinds, fetching them if a remote build left them remote."""

    def on_disk(events: Events) -> list[Path] | None:
        uris = _uris(events, suffixes)
        paths = [path for path in map(local_path, uris) if path]
        absent = len(paths) < len(uris) or (paths and machine.run(["ls", *paths]).code)
        return None if absent else paths

    machine = context.machine(build.step)
    if (paths := on_disk(build.events)) is None:
        fetch = build.step.with_flags("--remote_download_toplevel")
        paths = on_disk(run_bazel(fetch, context).events)
    if paths is None:
        raise StepError(
            "Bazel reported outputs that are not on this disk.",
            "Take --remote_download_* and --nobuild out of the settings.",
        )
    return paths


def _newer_wheels(build: Build, folder: str, context: Context) -> list[Path]:
    """Find the wheels written since the start of a build that declares none."""
    with scratch(context.root) as place:
        (marker := place / "started").touch()
        os.utime(marker, (build.started, build.started))
        search: list[str | Path] = [
            "bash",
            "-c",
            _FIND_NEWER,
            "tfci",
            context.root / folder,
            marker,
        ]
        found = context.machine(build.step).run(search).output.splitlines()
    return [Path(line) for line in found if line.endswith(".whl") and ".runfiles/" not in line]


def _nothing_built(build: Build, what: str) -> StepError:
    return StepError(
        f"The build made no {what}: `{build.step.describe()}`",
        f"Check that the target's default outputs include the {what}. Older files are never used.",
    )


def _copy_out(machine: Machine, source: Path, target: Path) -> None:
    """Copy through the machine, as only a container can see its own Bazel outputs."""
    with replacing(target) as partial:
        # Writing into a file of our own keeps Bazel's read-only mode off the copy.
        partial.touch()
        done = machine.run(["cp", source, partial])
        if done.code:
            raise StepError(f"Cannot copy {source.name}: {done.output.strip()}", "Check the disk.")


def _retagged(pure: Path, tag: str, folder: Path) -> Path:
    """Return a copy of the wheel, in `folder`, under another tag."""
    copy = Path(shutil.copyfile(pure, folder / pure.name))
    python, abi, platform = tag.split("-")
    tags = [f"--python-tag={python}", f"--abi-tag={abi}", f"--platform-tag={platform}"]
    done = Host().run([sys.executable, "-I", "-m", "wheel", "tags", "--remove", *tags, copy])
    if done.code:
        reason = (done.output.strip().splitlines() or [""])[-1]
        raise StepError(f"Cannot retag {pure.name} as {tag}: {reason}", "Run `tfci inspect` on it.")
    return folder / done.output.split()[-1]
