"""The steps that make wheels without Bazel: a project's own command, and retagging."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

from tfci import plan
from tfci.errors import StepError
from tfci.machine import Host
from tfci.runner.context import Context
from tfci.runner.inventory import VERIFY_CHECK
from tfci.runner.state import bazel_locale, scratch
from tfci.runner.steps.collecting import collect, copy_out, last_build, outputs_of, require_stamp
from tfci.runner.steps.commands import keep_uncommitted_work, run_program
from tfci.runner.steps.pythons import require_wheels_for
from tfci.runner.steps.verifying import inspect_built, inspect_built_sdist
from tfci.wheels.interpreter import find_python

_COMMON_ARGS = "TFCI_BAZEL_COMMON_ARGS"
_SETUPTOOLS_CONFIG = "DIST_EXTRA_CONFIG"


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
        require_stamp(step.stamp, wheels)
        sdists = {path: dist for path in folder.glob("*.tar.gz") if (dist := dist_named(path.name))}
        waived = {
            path.name: inspect_built_sdist(path, dist, context) for path, dist in sdists.items()
        }
        context.outputs.set_earlier_wheels_aside()
        collect(wheels | {path.name: path for path in sdists}, Host(), context)
    _mark_inspected(waived, context)


def retag(step: plan.Retag, context: Context) -> None:
    if step.folder:
        made = sorted(step.folder.glob("*.whl"))
    else:
        made = outputs_of(last_build(context, ".whl"), context, ".whl")
    if len(made) != 1 or not made[0].name.endswith("-none-any.whl"):
        names = ", ".join(wheel.name for wheel in made) or "no wheel"
        raise StepError(f"The build made {names}.", "It must make one *-none-any.whl.")
    with scratch(context.root) as folder:
        pure = folder / "pure" / made[0].name
        copy_out(context.machine(step), made[0], pure)
        wheels = [_retagged(pure, tag, folder) for tag in dict.fromkeys(step.tags)]
        waived = {wheel.name: inspect_built(wheel, context) for wheel in wheels}
        context.outputs.set_earlier_wheels_aside()
        collect({wheel.name: wheel for wheel in wheels}, Host(), context)
    _mark_inspected(waived, context)


def _mark_inspected(waived: dict[str, list[str]], context: Context) -> None:
    for name, waivers in waived.items():
        context.outputs.mark_verified(
            context.outputs.folder / name, [VERIFY_CHECK, "inspect"], waivers
        )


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
