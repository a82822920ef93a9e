"""Running a plan, stage by stage."""

import os
import threading
from concurrent.futures import Future
from contextlib import suppress

from tfci.config.load import Config
from tfci.errors import TfciError, TimeLimitError
from tfci.machine import cleaning_up
from tfci.plan import Plan
from tfci.run_record import FILE_NAME, Record, StageResult, parse_record
from tfci.runner import preflight, resume
from tfci.runner.edits import Edits
from tfci.runner.execute import Executor
from tfci.runner.ledger import stamp
from tfci.runner.lock_changes import pin_changes
from tfci.runner.session import Session, Shown, session
from tfci.runner.sources import sources_digest
from tfci.runner.state import locked


def run_plan(
    plan: Plan,
    config: Config,
    as_json: bool,
    shown: Shown = "everything",
    *,
    resuming: bool = False,
) -> None:
    with locked(config.root):
        edits = Edits(config.root)
        warnings = edits.restore()  # A killed run may have left some.
        warnings += preflight.before_running(plan, config)
        earlier = resume.resumable(plan, config) if resuming else None
        with session(plan.job, config, as_json, shown, append=resuming) as run:
            run.record.stages = [StageResult(name=stage.name) for stage in plan.stages]
            run.record.plan_digests = resume.plan_digests(plan)
            if earlier:
                resume.carry_over(earlier, plan, run)
            for warning in warnings:
                run.warn(warning)
                run.run_log.say(f"warning: {warning}")
            try:
                _run_stages(plan, config, run, edits)
                if plan.job == "requirements":
                    run.record.details["pins"] = pin_changes(config.root, edits.originals())
                    edits.accept()
            finally:
                with cleaning_up():
                    for warning in edits.restore():
                        run.warn(warning)
            if plan.job != "build":
                run.vouch()


def _run_stages(plan: Plan, config: Config, run: Session, edits: Edits) -> None:
    executor = Executor(config, run, edits)
    digest = _digest_meanwhile(config, run.record)
    try:
        for stage, result in zip(plan.stages, run.record.stages, strict=True):
            if result.resumed:
                continue
            if stage.name in ("prepare", "update"):
                digest.result()  # It must not see the job's own edits.
            with run.stage(stage.name):
                executor.run_stage(stage, result)
                if stage.name == "container":
                    preflight.inside_container(plan, config, executor.machines)
            if stage is not plan.stages[-1]:
                run.save()  # So that a killed run can be resumed.
    except TfciError:
        digest.result()
        raise


def _digest_meanwhile(config: Config, record: Record) -> Future[None]:
    """Only --resume reads the digest, so a run that passes never waits for it."""
    done: Future[None] = Future()

    def work() -> None:
        try:
            with suppress(TfciError):
                record.sources_digest = sources_digest(
                    config.root, config.output_dir, record.commit
                )
        finally:
            done.set_result(None)

    threading.Thread(target=work, daemon=True).start()
    return done


def run_inside(plan: Plan, config: Config, as_json: bool, shown: Shown) -> Record:
    """Run one of several jobs, and return its record for the caller to weigh.

    Raises only if the job could not start, or if time is up.
    """
    path = config.output_dir / FILE_NAME
    earlier, variables = stamp(path), dict(os.environ)
    try:
        run_plan(plan, config, as_json, shown)
    except TfciError as error:
        if isinstance(error, TimeLimitError) or stamp(path) == earlier:
            raise
    finally:
        # The job shares its variables with libraries, and the next job must not inherit them.
        os.environ.clear()
        os.environ.update(variables)
    return parse_record(path.read_bytes(), path)
