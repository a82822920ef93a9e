"""Any targets, or any script, with no uploads."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tfci.config.load import Config
from tfci.config.settings import words
from tfci.errors import UsageError
from tfci.jobs import steps
from tfci.jobs.catalog import JOBS, job_named
from tfci.jobs.read_only import read_only_plan
from tfci.plan import Bazel, Plan, Script, Stage, Step
from tfci.scripts.translate import find_script


@dataclass(frozen=True)
class Request:
    targets: tuple[str, ...] = ()
    mode: str = "test"
    script: str = ""


def request_for(targets: tuple[str, ...], mode: str, script: str) -> Request:
    return Request(targets or words(os.environ.get("TF_ANY_TARGETS", "").strip()), mode, script)


def any_job(config: Config, request: Request, *, fresh_tests: bool = False) -> Plan:
    """Plan the request, for settings that `load_read_only` made."""
    job = job_named(request.script)
    if job == "upload" or re.search(r"(^|[/ ])upload\.sh\b", request.script):
        raise UsageError(
            "upload.sh does nothing but upload, and this command never uploads.",
            "Use `tfci upload --dry-run` to see what it would do.",
        )
    if job in JOBS:
        plan = JOBS[job](config)
    elif request.script and job != "any":
        plan = _script(config, request.script)
    elif request.targets:
        plan = _targets(config, request)
    else:
        raise UsageError(
            "There is nothing to run.",
            "Name targets or --script, or set TF_ANY_TARGETS or TF_ANY_SCRIPT.",
        )
    if fresh_tests:
        plan = plan.with_steps(_uncached)
    return read_only_plan(plan, config.root)


def _uncached(step: Step) -> Iterator[Step]:
    if isinstance(step, Bazel) and step.verb == "test":
        step = step.with_flag("--nocache_test_results")
    yield step


def _targets(config: Config, request: Request) -> Plan:
    config.require_python()
    step = steps.bazel(config, request.mode, *request.targets)
    script = find_script(config, "any.sh")
    if script and b"TFCI_BAZEL_BAZELRC_ARGS" not in (config.root / script).read_bytes():
        step = replace(
            step, argv=("bazel", *step.argv[1 + len(config.settings.bazel_bazelrc_args) :])
        )
    return steps.make_plan("any", config, [step])


def script_words(script: str, root: Path) -> tuple[str, ...]:
    """Upstream leaves the variable unquoted, so it may hold arguments."""
    return (script,) if (root / script).is_file() else words(script, [str(root)])


def _script(config: Config, script: str) -> Plan:
    program, *arguments = script_words(script, config.root) or [script]
    if (config.root / program).is_file():
        program = program if "/" in program else f"./{program}"
    elif not (arguments and shutil.which(program)):
        raise UsageError(
            f"{program} is neither a job nor a file in {config.root}.",
            f"Give a path from the checkout's root, or one of: {', '.join(JOBS)}.",
        )
    return Plan("any", (Stage("script", (Script(argv=(program, *arguments)),)),))
