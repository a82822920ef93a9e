"""The steps that run Bazel."""

import shlex
import time
from functools import partial
from pathlib import Path

from tfci import plan, run_record
from tfci.bazel import invoking
from tfci.bazel.exit_codes import RESULTS_UPLOAD_FAILED
from tfci.bazel.flags import NO_CACHE_WRITES, CommandLine
from tfci.bazel.invoking import Outcome
from tfci.bazel.rerun import any_command, own_flags, selection_of
from tfci.config.checkout import STATE
from tfci.errors import PassedThrough
from tfci.files import write_atomically
from tfci.masking import mask
from tfci.run_record import Failure, Invocation
from tfci.runner.context import Build, Context
from tfci.runner.edited_files import lock_files
from tfci.runner.recording import recording
from tfci.runner.report_files import keep_test_files
from tfci.runner.state import bazel_locale, scratch
from tfci.runner.steps.commands import expanded_argv

LAST_BUILD = STATE / "last-build"
"""Rewritten by each command that may change what `bazel-bin` holds."""


def test_check(step: plan.Bazel) -> str:
    """Name a test command as a check in a file's evidence."""
    return mask(f"tests {selection_of(step.command)}")


def run_bazel(step: plan.Bazel, context: Context) -> Outcome:
    command = CommandLine.parse(expanded_argv(step, context))
    session, started = context.session, time.time()
    if command.builds and context.plan.read_only:
        command = command.with_flags(NO_CACHE_WRITES)
    if command.builds:
        write_atomically(context.root / LAST_BUILD, str(started))
        context.bazel_commands.append(step)
    if command.tests:
        context.outputs.note_built(test_check(step), "unfinished")
    _claim_disk_cache(command, context)
    outcome = _invoke(step, command, context)
    _record(step, command, outcome, context)

    real_code = outcome.events.exit_code if outcome.code in RESULTS_UPLOAD_FAILED else outcome.code
    # A mistyped target or a lost connection says nothing about the files.
    tests_broke = outcome.meaning.blame == "code" and (
        real_code == 3 or outcome.events.failed_actions
    )
    if command.tests and (real_code == 0 or tests_broke):
        context.outputs.note_built(test_check(step), "failed" if real_code else "passed")
    if outcome.code and command.verb == "analyze-profile":
        session.warn("This Bazel cannot analyze-profile. Open the profile in chrome://tracing.")
    elif outcome.code and real_code == 0 and context.plan.use_real_result:
        session.warn("Bazel could not upload its results, so its own result stands.")
    elif outcome.code and not step.may_fail:
        raise _explain(command, outcome, context)
    if command.verb == "build" and real_code == 0:
        context.builds.append(Build(step, outcome.events, started))
    return outcome


def update_lock(step: plan.UpdateLock, context: Context) -> None:
    context.sources_at_start.result()  # It must not see the job's own edits.
    with context.edits.watching(lock_files(context.root, step.python)):
        run_bazel(plan.Bazel.like(step), context)


def _invoke(step: plan.Bazel, command: CommandLine, context: Context) -> Outcome:
    runner, sink = context.runner(step)
    log, machine = context.session.run_log, context.machine(step)
    locale = bazel_locale(context.root, machine)
    with scratch(context.root) as folder:
        variables = {**step.env, **locale}
        place = invoking.Place(runner, machine, step.cwd or context.root, variables, folder)
        outcome = invoking.invoke(
            command,
            place,
            sink,
            lambda message: log.say(message, bold=True),
            retries=context.config.settings.bazel_retries,
            colour=log.colour and runner is machine,
            watch=partial(recording, command, place, context),
        )
        for test in outcome.events.tests:
            test.files = keep_test_files(context.outputs, outcome.test_files.get(test.name, {}))
        context.outputs.inventory.save()
    return outcome


def _record(step: plan.Bazel, command: CommandLine, outcome: Outcome, context: Context) -> None:
    session = context.session
    session.record.invocations.append(
        Invocation(
            command=step.describe(),
            exit_code=outcome.code,
            attempts=outcome.attempts,
            actions=outcome.events.actions,
            links=session.run_log.take_links(),
        )
    )
    session.record.tests += outcome.events.tests
    if trouble := invoking.cache_trouble(outcome.output):
        session.warn(trouble)
    profile = (step.cwd or context.root) / (command.value_of("profile") or "")
    if profile.is_file():
        context.outputs.add(profile, is_ours=profile.is_relative_to(context.outputs.folder))


def _claim_disk_cache(command: CommandLine, context: Context) -> None:
    """Let `tfci clean --caches` remove a cache that this run is about to create."""
    cache = context.root / (command.value_of("disk_cache") or "")
    if cache.is_relative_to(context.config.output_dir) and not cache.exists():
        context.outputs.inventory.caches.add(cache)
        context.outputs.inventory.save()


def _explain(command: CommandLine, outcome: Outcome, context: Context) -> PassedThrough:
    meaning = outcome.meaning
    tries = f" in each of {outcome.attempts} tries" if outcome.attempts > 1 else ""
    cause = f"`bazel {command.verb}` exited {outcome.code}: {meaning.what}{tries}."
    context.session.record.failure = Failure(
        cause=cause,
        fix=meaning.fix,
        blame=meaning.blame,
        is_local=meaning.is_local,
        targets=outcome.broken_targets,
        rerun=_rerun(command, outcome, context) if meaning.blame == "code" else "",
    )
    return PassedThrough(outcome.code, cause, meaning.fix, meaning.blame)


def _rerun(command: CommandLine, outcome: Outcome, context: Context) -> str:
    config = context.config
    failed_tests = [test.name for test in outcome.events.tests if test.status == "failed"]
    labels = [*(target.label for target in outcome.broken_targets if target.label), *failed_tests]
    if not labels or command.verb == "run":
        return ""
    if context.edits.originals():
        # `tfci any` would leave out the edits that this job makes first.
        return shlex.join(["tfci", "repro", str(Path(config.output_dir, run_record.FILE_NAME))])
    flags = own_flags(command, config.settings.bazel_common_args, config.root)
    shown = [mask(flag) for flag in flags if flag != NO_CACHE_WRITES]
    return any_command(config.envs, "test" if failed_tests else "build", [*shown, *labels])
