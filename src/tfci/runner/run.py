"""Running a plan, stage by stage."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace

from tfci import plan as kinds
from tfci.bazel.flags import NO_CACHE_WRITES
from tfci.config.load import Config
from tfci.errors import CheckError, TfciError, TimeLimitError
from tfci.machine import cleaning_up
from tfci.plan import Phase, Plan, Stage
from tfci.run_record import Record, StageResult
from tfci.runner import preflight, resume
from tfci.runner.context import Context
from tfci.runner.edits import Edits
from tfci.runner.inventory import JOB_CHECK
from tfci.runner.lock_changes import pin_changes
from tfci.runner.machines import Machines
from tfci.runner.session import Session, Shown, session
from tfci.runner.sources import Sources, SourceState
from tfci.runner.state import locked
from tfci.runner.steps.bazel import test_check
from tfci.runner.steps.dispatch import run_step
from tfci.runner.steps.staging import update_receipts


def run_plan(plan: Plan, config: Config, as_json: bool, *, resuming: bool = False) -> None:
    with locked(config.root):
        warnings: list[str] = []
        Edits(config.root).restore(lambda _: None, warnings.append)  # A killed run leaves some.
        earlier = resume.resumable(plan, config) if resuming else None
        config = replace(_for_plan(config, plan), warnings=[*config.warnings, *warnings])
        with session(plan.job, config, as_json, append=resuming) as run:
            _run(plan, config, run, earlier)


def run_inside(plan: Plan, config: Config, as_json: bool, shown: Shown) -> Record:
    """Run one job of a matrix or a bisection, and return its record even if it failed."""
    run, config = None, _for_plan(config, plan)
    try:
        with session(plan.job, config, as_json, shown) as run:
            Edits(config.root).restore(run.run_log.say, run.warn)
            _run(plan, config, run, None)
    except TfciError as error:
        if isinstance(error, TimeLimitError) or not (run and run.record.failure):
            raise
    assert run
    return run.record


def _for_plan(config: Config, plan: Plan) -> Config:
    """Pass the read-only flag to the Bazel commands that tfci cannot see, as in a bats suite."""
    if not plan.read_only:
        return config
    name = "TFCI_BAZEL_COMMON_ARGS"
    flags = f"{config.variables.get(name, '')} {NO_CACHE_WRITES}"
    return replace(config, variables={**config.variables, name: flags})


def _run(plan: Plan, config: Config, run: Session, earlier: resume.Checkpoint | None) -> None:
    run.record.stages = [StageResult(name=stage.name, phase=stage.phase) for stage in plan.stages]
    for warning in preflight.before_running(plan, config):
        run.warn(warning)
    sources, edits = Sources(config.root, config.output_dir), Edits(config.root)
    at_start = _in_background(sources, run.record)
    context = Context(plan, config, run, Machines(config), edits, sources, at_start)
    for step in plan.steps():
        if isinstance(step, kinds.Bazel) and step.command.tests:
            run.outputs.note_built(test_check(step), "pending")
    try:
        with _updating_receipts(context):
            _run_stages(context, earlier)
        if plan.has(kinds.UpdateLock):
            run.record.details["pins"] = pin_changes(config.root, edits.originals())
            edits.accept()
        elif plan.is_free_form and not context.bazel_commands:
            edits.accept()
    finally:
        with cleaning_up():
            edits.restore(run.run_log.say, run.warn)


@contextmanager
def _updating_receipts(context: Context) -> Iterator[None]:
    """Update the staged files' receipts when the block ends.

    After a signal the receipts stay as they are, and the gate refuses their pending checks.
    """
    try:
        yield
    except TfciError as error:
        if not isinstance(error, TimeLimitError):
            with suppress(TfciError):  # The run's own failure is the one to report.
                update_receipts(context)
        raise
    update_receipts(context)


def _run_stages(context: Context, earlier: resume.Checkpoint | None) -> None:
    plan, run = context.plan, context.session
    progress = resume.Progress(context)
    for number, (stage, result) in enumerate(zip(plan.stages, run.record.stages, strict=True)):
        if earlier and not stage.phase.is_set_up:
            progress.carry_over(earlier)
            earlier = None
        if result.resumed:
            continue
        if all(later.phase == Phase.STAGE for later in plan.stages[number:]):
            # Every test is behind, so after a failed transfer `tfci stage` may finish the job.
            run.outputs.note_built(JOB_CHECK, "passed")
        try:
            with run.stage(stage.name):
                _run_stage(stage, context)
        finally:
            # While a resumed run repeats its set-up, the earlier checkpoint must stand.
            if not earlier and not (stage is plan.stages[-1] and result.status == "passed"):
                with cleaning_up():
                    progress.save(stage)
    run.outputs.note_built(JOB_CHECK, "passed")
    progress.finish()


def _run_stage(stage: Stage, context: Context) -> None:
    for step in stage.steps:
        run_step(step, context)
    failed = [test.name for test in context.session.record.tests_that("failed") if test.is_check]
    if failed:
        raise CheckError(
            f"These checks failed: {'; '.join(failed)}.", "Fix the errors listed above."
        )


def _in_background(sources: Sources, record: Record) -> Future[SourceState]:
    """Read the state of the sources while the first stage runs. A quick job need not wait."""
    state: Future[SourceState] = Future()

    def work() -> None:
        try:
            state.set_result(sources.state(record.commit))
        except BaseException as error:
            state.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return state
