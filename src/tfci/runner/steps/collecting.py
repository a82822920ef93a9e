"""The steps that bring what a build made, and nothing older, into the output folder."""

import os
import re
from collections.abc import Collection
from fnmatch import fnmatch
from itertools import pairwise
from pathlib import Path

from tfci import plan
from tfci.bazel.events import Events, local_path
from tfci.errors import SettingsError, StepError
from tfci.files import replacing
from tfci.machine import Machine
from tfci.runner.context import Build, Context
from tfci.runner.state import scratch
from tfci.runner.steps.bazel import run_bazel
from tfci.runner.steps.commands import run_command
from tfci.runner.steps.pythons import require_wheels_for
from tfci.wheels.threads import thread_pool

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
    build = last_build(context, ".whl")
    wheels = outputs_of(build, context, ".whl") or _newer_wheels(build, step.folder, context)
    wheels = [wheel for wheel in wheels if fnmatch(wheel.name.lower(), step.pattern.lower())]
    if not wheels:
        raise _nothing_built(build, "wheel")
    machine = context.machine(build.step)
    named = [(_stamped_name(wheel, machine, context), wheel) for wheel in wheels]
    if step.python:
        require_wheels_for(step.python, dict(named))
    require_stamp(step.stamp, dict(named))
    _refuse_duplicate_names(named, machine)
    digests = {name: build.events.digests.get(wheel, "") for name, wheel in named}
    context.outputs.set_earlier_wheels_aside(digests)
    collect(dict(named), machine, context, digests)


def require_stamp(stamp: str, names: Collection[str]) -> None:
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
        copy_out(machine, wheel, folder / wheel.name)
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
    build = last_build(context, ".tar.gz", ".zip")
    archives = {}
    for archive in outputs_of(build, context, ".tar.gz", ".zip"):
        extension = ".zip" if archive.suffix == ".zip" else ".tar.gz"
        archives[f"{archive.name.removesuffix(extension)}{step.suffix}{extension}"] = archive
    if not archives:
        raise _nothing_built(build, ".tar.gz or .zip archive")
    collect(archives, context.machine(build.step), context)


def collect(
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
                copy_out(machine, source, target)
            context.outputs.add_built(target, origin.result(), needs_verifying=True)


def last_build(context: Context, *suffixes: str) -> Build:
    """Return the latest build that made such a file, or else the latest."""
    if not context.builds:
        raise StepError("There is no Bazel build to collect from.", "Build before copying.")
    makers = [build for build in context.builds if _uris(build.events, suffixes)]
    return (makers or context.builds)[-1]


def _uris(events: Events, suffixes: tuple[str, ...]) -> list[str]:
    return [uri for name, uri in events.artifacts if name.endswith(suffixes)]


def outputs_of(build: Build, context: Context, *suffixes: str) -> list[Path]:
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


def copy_out(machine: Machine, source: Path, target: Path) -> None:
    """Copy through the machine, as only a container can see its own Bazel outputs."""
    with replacing(target) as partial:
        # Writing into a file of our own keeps Bazel's read-only mode off the copy.
        partial.touch()
        done = machine.run(["cp", source, partial])
        if done.code:
            raise StepError(f"Cannot copy {source.name}: {done.output.strip()}", "Check the disk.")
