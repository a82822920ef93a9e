"""The steps that bring what a build made, and nothing older, into the output folder."""

import os
import shutil
import sys
from fnmatch import fnmatch
from pathlib import Path

from tfci import plan
from tfci.bazel.events import Events, local_path
from tfci.errors import StepError
from tfci.files import replacing
from tfci.machine import Host, Machine
from tfci.runner.context import Build, Context
from tfci.runner.inventory import VERIFY_CHECK
from tfci.runner.state import scratch
from tfci.runner.steps.bazel import run_bazel
from tfci.runner.steps.commands import run_command
from tfci.runner.steps.verifying import inspect_built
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
    build = _last_build(context, ".whl")
    wheels = _outputs_of(build, context, ".whl") or _newer_wheels(build, step.folder, context)
    wheels = [wheel for wheel in wheels if fnmatch(wheel.name.lower(), step.pattern.lower())]
    if not wheels:
        raise _nothing_built(build, "wheel")
    context.outputs.set_earlier_wheels_aside()
    _collect({wheel.name: wheel for wheel in wheels}, context.machine(build.step), context)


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
    for name, waivers in waived.items():
        context.outputs.mark_verified(
            context.outputs.folder / name, [VERIFY_CHECK, "inspect"], waivers
        )


def _collect(files: dict[str, Path], machine: Machine, context: Context) -> None:
    with thread_pool(1) as pool:
        origin = pool.submit(context.origin)
        for name, source in files.items():
            target = context.outputs.folder / name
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
