"""The wheel job, and the parts of it that run alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from tfci import common_steps as steps
from tfci import upstream
from tfci.bazel.flags import split_arguments
from tfci.config.load import Config
from tfci.errors import UsageError
from tfci.jobs.stages import make_plan
from tfci.plan import (
    CollectWheels,
    Command,
    Live,
    Package,
    Phase,
    Plan,
    Ref,
    StageFiles,
    Step,
    Verify,
)
from tfci.scripts.recipe import find_script, script_steps
from tfci.scripts.stand_ins import require_unchanged
from tfci.waivers import read_waivers


def wheel(config: Config) -> Plan:
    config.require_python()
    script = find_script(config, "wheel.sh")
    if not script:
        return make_plan("wheel", config, _built_in(config))
    traced = _verifying_all(script_steps(script, config), config)
    return make_plan("wheel", config, traced, str(script))


def _built_in(config: Config) -> Iterator[Step]:
    settings = config.settings
    python, where = settings.python_version, steps.where(settings)
    arguments = settings.build_pip_package_args
    if version := settings.whl_stamp_version:
        if settings.nightly_update_version_enable:
            steps.require(settings, "release_nightly_date", "a nightly version is to be stamped")
            version += f".dev{settings.release_nightly_date}"
        arguments = ("--stamp", f"--embed_label={version}", *arguments)
    if settings.nvidia_smi_enable:
        yield Command(argv=("nvidia-smi",), where=where)
    if not (command := settings.whl_build_command):
        steps.require(settings, "bazel_wheel_target", "this checkout has no ci/official/wheel.sh")
    # A packaging command may choose its own toolchain, so only its wheels' tags can tell.
    if not command or settings.whl_bazel_test_enable:
        given = (word for a in split_arguments(arguments) if a.name for word in a.words)
        yield from steps.check_python(settings, python, (*settings.bazel_common_args, *given))
    names = settings.build_pip_package_additional_wheel_names
    for naming in [(), *((f"--repo_env=WHEEL_NAME={name}",) for name in names)]:
        if command:
            argv = ("bash", "-eo", "pipefail", "-c", command)
            flags = (*arguments, *naming)
            yield Package(argv=argv, python=python, flags=flags, stamp=version, where=where)
        else:
            yield steps.bazel(config, "build", *settings.bazel_wheel_target, *arguments, *naming)
            yield CollectWheels(python=python, stamp=version, where=where)
        yield steps.verify(config, Ref.BUILT_WHEELS)
    if settings.whl_bazel_test_enable:
        by_config = f"--config={settings.bazel_target_selecting_config_prefix}_wheel_test"
        tests = settings.bazel_wheel_test_targets or (by_config,)
        yield steps.bazel(config, "test", *arguments, *tests)
    yield from steps.staging(settings, "*.whl", *["*.tar.gz"] * bool(command))


def _verifying_all(traced: list[Step], config: Config) -> Iterator[Step]:
    """Add the verification that the script leaves out, as it does for additional names."""
    verify = steps.verify(config, Ref.BUILT_WHEELS)
    is_due = False
    for index, step in enumerate(traced):
        later = (s for s in traced[index:] if isinstance(s, CollectWheels | Verify))
        is_past_the_copies = step.phase or step.uploads
        if is_due and is_past_the_copies and not isinstance(next(later, None), Verify):
            yield verify
            is_due = False
        is_due = isinstance(step, CollectWheels) or (is_due and not isinstance(step, Verify))
        yield replace(step, checks=(verify,)) if isinstance(step, Live) else step
    if is_due:
        yield verify


def build(config: Config) -> Plan:
    whole = wheel(config)
    if whole.has(Live):
        return replace(whole.with_steps(_until_built), job="build")
    verifies = (number for number, stage in enumerate(whole.stages) if stage.phase == Phase.VERIFY)
    first = next(verifies, len(whole.stages))
    # Of what follows the first verification, only the builds under other names are wanted.
    kept = [*whole.stages[:first], *(s for s in whole.stages[first:] if s.phase == Phase.BUILD)]
    plan = replace(whole, job="build", stages=tuple(kept))
    return plan.with_steps(lambda step: [] if step.is_held_for_tests else [step])


def _until_built(step: Step) -> list[Step]:
    if not isinstance(step, Live):
        return [step]
    certain = takewhile(lambda known: not isinstance(known, Verify), step.certain)
    return [replace(step, certain=tuple(certain), checks=(), ends_after_build=True)]


def verify(
    config: Config,
    wheels: Sequence[Path] = (),
    *,
    thorough: bool = False,
    waive: Sequence[str] = (),
) -> Plan:
    require_unchanged(config, upstream.VERIFY)
    step = steps.verify(config, _or_output_folder(wheels))
    options = replace(
        step.options,
        thorough=thorough or step.options.thorough,
        waivers=(*step.options.waivers, *read_waivers(waive)),
    )
    return make_plan("verify", config, [replace(step, options=options)])


def stage(
    config: Config, files: Sequence[Path] = (), *, replace: bool = False, allow_failed: bool = False
) -> Plan:
    step = StageFiles(
        files=_or_output_folder(files),
        patterns=("*",) if files else ("*.whl", "*.tar.gz", "*.zip"),
        uri=steps.staging_uri(config.settings),
        replace=replace,
        allow_failed=allow_failed,
    )
    return make_plan("stage", config, [step])


def _or_output_folder(given: Sequence[Path]) -> tuple[Path, ...] | Ref:
    files = tuple(dict.fromkeys(file.parent.resolve() / file.name for file in given))
    if len({file.name for file in files}) < len(files):
        raise UsageError("Two of the files have the same name.", "Give each name once.")
    return files or Ref.OUTPUT_FOLDER
