"""Handing each step to its handler."""

from typing import assert_never

from tfci import plan
from tfci.masking import mask
from tfci.runner.context import Context
from tfci.runner.steps import (
    bazel,
    checks,
    collecting,
    commands,
    containers,
    packing,
    pythons,
    staging,
    verifying,
)


def run_step(step: plan.Step, context: Context) -> None:
    assert not (step.uploads and context.plan.read_only), "a read-only plan has no such step"
    if step.is_held_for_tests and (check := verifying.still_due_before_staging(context)):
        run_step(check, context)
    if not isinstance(step, plan.Print):
        context.session.run_log.say(f"+ {step.describe()}")
    match step:
        case plan.Command() if _needs_guarding(step, context):
            from tfci.runner.steps import live

            live.run_guarded(step, context, run_step)
        case plan.Command():
            commands.run_command(step, context)
        case plan.Print():
            context.session.run_log.say(mask(step.text))
        case plan.Live() | plan.Script():
            from tfci.runner.steps import live  # Most runs need no socket server.

            live.run(step, context, run_step)
        case plan.Bazel():
            bazel.run_bazel(step, context)
        case plan.UpdateLock():
            bazel.update_lock(step, context)
        case plan.CheckPython():
            pythons.check_python(step, context)
        case plan.Package():
            packing.package(step, context)
        case plan.Docker():
            containers.run_docker(step, context)
        case plan.StartContainer():
            containers.start_container(step, context)
        case plan.CollectWheels():
            collecting.collect_wheels(step, context)
        case plan.CollectArchives():
            collecting.collect_archives(step, context)
        case plan.Retag():
            packing.retag(step, context)
        case plan.Verify():
            verifying.verify_wheels(step, context)
        case plan.CheckArchives():
            verifying.check_archives(step, context)
        case plan.StageFiles():
            staging.stage_files(step, context)
        case plan.Upload():
            staging.run_upload(step, context)
        case plan.Bats():
            checks.run_bats(step, context)
        case plan.CheckCase():
            checks.check_case(context)
        case plan.Lint():
            checks.lint(step, context)
        case _:
            assert_never(step)


def _needs_guarding(step: plan.Command, context: Context) -> bool:
    is_unseen = step.where == "host" and not step.edits_sources and not context.caller
    return context.plan.read_only and is_unseen
