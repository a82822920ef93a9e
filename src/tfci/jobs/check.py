"""The code checks: the checkout's bats suites, or native ones where it has none."""

from collections.abc import Iterator

from tfci import common_steps as steps
from tfci.config.load import Config
from tfci.errors import UsageError
from tfci.jobs.stages import make_plan
from tfci.plan import CheckCase, Lint, Plan, Step
from tfci.scripts.recipe import find_script, script_steps

_BAZEL_FILES = ("BUILD", "WORKSPACE", "*.bazel", "*.bzl")


def changed(config: Config) -> Plan:
    return _plan("check changed", config, "code_check_changed_files.sh", _native_changed(config))


def full(config: Config) -> Plan:
    return _plan("check full", config, "code_check_full.sh", _native_full(config))


def _plan(job: str, config: Config, script_name: str, native: Iterator[Step]) -> Plan:
    script = find_script(config, script_name)
    if script and config.settings.check_base not in ("", "master", "origin/master"):
        raise UsageError(
            f"{script} chooses its own base, and would ignore {config.settings.check_base}.",
            "Run without --base and TFCI_CHECK_BASE. The script compares with origin/master. To "
            "use another branch, run `git fetch origin +BRANCH:refs/remotes/origin/master` first.",
        )
    made = script_steps(script, config) if script else native
    return make_plan(job, config, made, str(script or "built-in"))


def _native_changed(config: Config) -> Iterator[Step]:
    settings = config.settings
    where, base = steps.where(settings), settings.check_base
    yield CheckCase()
    yield Lint(argv=("buildifier", "-mode=check"), patterns=_BAZEL_FILES, base=base, where=where)
    if settings.check_python_linter:
        yield Lint(argv=settings.check_python_linter, patterns=("*.py",), base=base, where=where)


def _native_full(config: Config) -> Iterator[Step]:
    yield CheckCase()
    yield steps.bazel(config, "build", "--nobuild", "//...")
