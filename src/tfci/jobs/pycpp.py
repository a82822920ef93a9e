"""The Python and C++ tests."""

from tfci import common_steps as steps
from tfci.config.load import Config
from tfci.jobs.stages import make_plan
from tfci.plan import Bazel, Plan
from tfci.scripts.recipe import find_script, script_steps


def pycpp(config: Config) -> Plan:
    config.require_python()
    if script := find_script(config, "pycpp.sh"):
        return make_plan("pycpp", config, script_steps(script, config), str(script))
    settings = config.settings
    steps.require(settings, "bazel_test_targets", "this checkout has no ci/official/pycpp.sh")
    verb = "build" if settings.pycpp_swap_to_build_enable else "test"
    profile = str(config.output_dir / "profile.json.gz")
    tests = steps.bazel(config, verb, "--profile", profile, *settings.bazel_test_targets)
    analysis = ("bazel", *settings.bazel_bazelrc_args, "analyze-profile", profile)
    check = steps.check_python(settings, settings.python_version, settings.bazel_common_args)
    return make_plan(
        "pycpp", config, [*check, tests, Bazel(argv=analysis, where=tests.where, may_fail=True)]
    )
