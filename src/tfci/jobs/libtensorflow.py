"""The archives of the C library."""

from collections.abc import Iterator
from dataclasses import replace

from tfci import common_steps as steps
from tfci.config.load import Config
from tfci.jobs.stages import make_plan
from tfci.plan import CheckArchives, CollectArchives, Live, Plan, Step
from tfci.scripts.recipe import find_script, script_steps


def libtensorflow(config: Config) -> Plan:
    config.require_python()
    script = find_script(config, "libtensorflow.sh")
    made = script_steps(script, config) if script else list(_built_in(config))
    check = CheckArchives(where=steps.where(config.settings))
    if isinstance(made[0], Live):
        made = [replace(made[0], checks=(check,))]
    else:
        held = (index for index, step in enumerate(made) if step.is_held_for_tests)
        made.insert(next(held, len(made)), check)
    return make_plan("libtensorflow", config, made, str(script or "built-in"))


def _built_in(config: Config) -> Iterator[Step]:
    settings = config.settings
    steps.require(settings, "bazel_lib_target", "this checkout has no ci/official/libtensorflow.sh")
    if settings.bazel_lib_test_targets:
        yield steps.bazel(config, "test", *settings.bazel_lib_test_targets)
    yield steps.bazel(config, "build", *settings.bazel_lib_target)
    yield CollectArchives(suffix=settings.lib_suffix, where=steps.where(settings))
    yield from steps.staging(settings, "*.tar.gz", "*.zip")
