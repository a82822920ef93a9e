"""The wheel job, and the parts of it that run alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tfci import common_steps as steps
from tfci.config.load import Config
from tfci.errors import TraceError, UsageError
from tfci.jobs.stages import make_plan
from tfci.plan import CollectWheels, Command, Phase, Plan, Ref, StageFiles, Step, Verify
from tfci.scripts.translate import find_script, script_steps


def wheel(config: Config) -> Plan:
    config.require_python()
    script = find_script(config, "wheel.sh")
    if not script:
        return make_plan("wheel", config, _built_in(config))
    traced = script_steps(script, config)
    if not any(isinstance(step, CollectWheels) for step in traced):
        raise TraceError(
            f"{script} never copies a wheel from bazel-bin to $TFCI_OUTPUT_DIR.",
            "Add that copy: it tells tfci which build makes the wheel.",
        )
    return make_plan("wheel", config, _verifying_all(traced, config), str(script))


def _built_in(config: Config) -> Iterator[Step]:
    settings = config.settings
    steps.require(settings, "bazel_wheel_target", "this checkout has no ci/official/wheel.sh")
    arguments = settings.build_pip_package_args
    if settings.nvidia_smi_enable:
        yield Command(argv=("nvidia-smi",), where=steps.where(settings))
    names = settings.build_pip_package_additional_wheel_names
    for naming in [(), *((f"--repo_env=WHEEL_NAME={name}",) for name in names)]:
        yield steps.bazel(config, "build", *settings.bazel_wheel_target, *arguments, *naming)
        yield CollectWheels(where=steps.where(settings))
        yield steps.verify(config, Ref.BUILT_WHEELS)
    if settings.whl_bazel_test_enable:
        by_config = f"--config={settings.bazel_target_selecting_config_prefix}_wheel_test"
        tests = settings.bazel_wheel_test_targets or (by_config,)
        yield steps.bazel(config, "test", *arguments, *tests)
    yield from steps.staging(settings, "*.whl")


def _verifying_all(traced: list[Step], config: Config) -> Iterator[Step]:
    """Add the verification that the script leaves out for wheels under additional names."""
    for index, step in enumerate(traced):
        yield step
        if isinstance(step, CollectWheels):
            later = (s for s in traced[index + 1 :] if isinstance(s, CollectWheels | Verify))
            if not isinstance(next(later, None), Verify):
                yield steps.verify(config, Ref.BUILT_WHEELS)


def build(config: Config) -> Plan:
    whole = wheel(config)
    collects = (any(isinstance(step, CollectWheels) for step in s.steps) for s in whole.stages)
    first = next((number for number, does in enumerate(collects) if does), 0)
    # Of what follows the first wheel, only the builds under other names are wanted.
    kept = [*whole.stages[:first], *(s for s in whole.stages[first:] if s.phase == Phase.BUILD)]
    return replace(whole, job="build", stages=tuple(kept))


def verify(config: Config, wheels: Sequence[Path] = ()) -> Plan:
    return make_plan("verify", config, [steps.verify(config, _or_output_folder(wheels))])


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
