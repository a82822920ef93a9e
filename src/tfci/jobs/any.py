"""Any targets, or any script, with no uploads."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tfci import common_steps as steps
from tfci.config.load import Config
from tfci.config.settings import words
from tfci.environment import inherited
from tfci.errors import UsageError
from tfci.jobs.read_only import read_only_plan
from tfci.jobs.stages import make_plan
from tfci.jobs.table import ANY, JOBS, UPLOAD, job_named
from tfci.plan import Bazel, Plan, Script, Step
from tfci.scripts.translate import find_script


@dataclass(frozen=True)
class Request:
    targets: tuple[str, ...] = ()
    mode: str = "test"
    script: str = ""


def request_for(targets: tuple[str, ...], mode: str, script: str) -> Request:
    return Request(targets or words(inherited().get("TF_ANY_TARGETS", "").strip()), mode, script)


def every_target(config: Config) -> Plan:
    return any_job(config, Request(("//...",)))


def any_job(config: Config, request: Request, *, fresh_tests: bool = False) -> Plan:
    """Plan the request, for settings that `load_read_only` made."""
    job = job_named(request.script)
    if job == UPLOAD or re.search(r"(^|[/ ])upload\.sh\b", request.script):
        raise UsageError(
            "upload.sh does nothing but upload, and this command never uploads.",
            "Use `tfci upload --dry-run` to see what it would do.",
        )
    if job and job.is_self_contained:
        plan = job.plan(config)
    elif request.script and job != ANY:
        plan = _script(config, request.script)
    elif request.targets:
        plan = _targets(config, request)
    else:
        raise UsageError(
            "There is nothing to run.",
            "Name targets or --script, or set TF_ANY_TARGETS or TF_ANY_SCRIPT.",
        )
    return read_only_plan(plan.with_steps(_uncached) if fresh_tests else plan)


def _uncached(step: Step) -> Iterator[Step]:
    if isinstance(step, Bazel) and step.command.tests:
        step = step.with_flags("--nocache_test_results")
    yield step


def _targets(config: Config, request: Request) -> Plan:
    config.require_python()
    step = steps.bazel(config, request.mode, *request.targets)
    script = find_script(config, "any.sh")
    if script and b"TFCI_BAZEL_BAZELRC_ARGS" not in (config.root / script).read_bytes():
        step = replace(
            step, argv=("bazel", *step.argv[1 + len(config.settings.bazel_bazelrc_args) :])
        )
    return make_plan("any", config, [step])


def script_words(script: str, root: Path) -> tuple[str, ...]:
    """Upstream leaves the variable unquoted, so it may hold arguments."""
    return (script,) if (root / script).is_file() else words(script, [str(root)])


def _script(config: Config, script: str) -> Plan:
    program, *arguments = script_words(script, config.root) or [script]
    if (config.root / program).is_file():
        program = program if "/" in program else f"./{program}"
    elif not (arguments and shutil.which(program)):
        jobs = (name for name, job in JOBS.items() if job.is_self_contained)
        raise UsageError(
            f"{program} is neither a job nor a file in {config.root}.",
            f"Give a path from the checkout's root, or one of: {', '.join(jobs)}.",
        )
    return make_plan("any", config, [Script(argv=(program, *arguments))])
