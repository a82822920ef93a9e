"""Any targets, or any script, with no uploads."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tfci import common_steps as steps
from tfci import upstream
from tfci.bazel.flags import with_separator
from tfci.config.load import Config
from tfci.config.settings import words
from tfci.environment import inherited
from tfci.errors import UsageError
from tfci.jobs.read_only import read_only_plan
from tfci.jobs.stages import make_plan
from tfci.jobs.table import ANY, JOBS, UPLOAD, job_named
from tfci.plan import Bazel, Command, Live, Plan, Script, Step
from tfci.scripts.recipe import child_script, find_script, script_steps, sources_setup
from tfci.scripts.stand_ins import require_unchanged, setup_additions

_TARGETS = "//tfci:targets"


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
    if request.script and job != ANY:
        require_unchanged(config, upstream.SCRIPTS / ANY.script)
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
    """Run the checkout's any.sh on the targets, or else the same command."""
    config.require_python()
    words = with_separator(request.targets)
    if script := find_script(config, ANY.script):
        # The script would split the targets at spaces, so it is given one word in their place.
        asked = {"TF_ANY_TARGETS": _TARGETS, "TF_ANY_MODE": request.mode}
        asked |= {"TF_ANY_SCRIPT": "", "TF_ANY_EXTRA_ENV": ""}
        made = script_steps(script, config.changed(asked))
        made = [replace(s, env={**s.env, **asked}) if isinstance(s, Live) else s for s in made]
        return make_plan("any", config, made, str(script)).with_steps(partial(_fill_in, words))
    if setup_additions(config):
        require_unchanged(config, upstream.SETUP)
    return make_plan("any", config, [steps.bazel(config, request.mode, *words)])


def _fill_in(targets: tuple[str, ...], step: Step) -> Iterator[Step]:
    if isinstance(step, Bazel | Command) and _TARGETS in step.argv:
        at = step.argv.index(_TARGETS)
        globs = tuple(index for index in step.globs if index < at)
        step = replace(step, argv=(*step.argv[:at], *targets, *step.argv[at + 1 :]), globs=globs)
    yield step


def script_words(script: str, root: Path) -> tuple[str, ...]:
    """Split TF_ANY_SCRIPT into a program and its arguments, as upstream's unquoted use does."""
    return (script,) if (root / script).is_file() else words(script, [str(root)])


def interpreter_of(script: Path) -> str:
    """Choose the program that runs a script which is not executable."""
    with script.open("rb") as stream:
        is_python = script.suffix == ".py" or re.match(rb"#!.*python", stream.readline(200))
    return "python3" if is_python else "bash"


def _script(config: Config, script: str) -> Plan:
    program, *arguments = script_words(script, config.root) or [script]
    if not (config.root / program).exists() and find_script(config, program):
        program = str(upstream.SCRIPTS / program)
    if sources_setup(child_script([program], config.root)[1]):
        path = Path(os.path.relpath(config.root / program, config.root))
        plan = make_plan("any", config, script_steps(path, config, arguments), str(path))
        return replace(plan, is_free_form=True)
    if (config.root / program).is_file():
        program = program if "/" in program else f"./{program}"
        if not os.access(config.root / program, os.X_OK):
            program, arguments = interpreter_of(config.root / program), [program, *arguments]
    elif not (arguments and shutil.which(program)):
        jobs = (name for name, job in JOBS.items() if job.is_self_contained)
        raise UsageError(
            f"{program} is neither a job nor a file in {config.root}.",
            f"Give a path from the checkout's root, or one of: {', '.join(jobs)}.",
        )
    return make_plan("any", config, [Script(argv=(program, *arguments))])
