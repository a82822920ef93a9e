"""The steps that upload a run's files, once their evidence allows it."""

from pathlib import Path

from tfci import plan
from tfci.errors import UsageError
from tfci.evidence import Evidence
from tfci.runner.context import Context
from tfci.runner.steps.commands import expanded_argv, run_program


def stage_files(step: plan.StageFiles, context: Context) -> None:
    from tfci.release.bucket import staging

    files = _files_of(step, context)
    if step.files == plan.Ref.OUTPUT_FOLDER:
        for path in files:
            _require_proof(path, context)
    evidence = {path: _evidence_for(path, context, step.allow_failed) for path in files}
    context.outputs.inventory.save()
    staged = staging.stage_files(evidence, step.uri, context.session.log, replace=step.replace)
    for path, result in zip(files, staged, strict=True):
        context.outputs.entry(path).staged_at = result.uri
        context.receipts[result.uri] = evidence[path].model_copy(deep=True)


def update_receipts(context: Context) -> None:
    """Tell the bucket the results of the checks that ran after a file was staged."""
    for output in context.session.record.outputs:
        evidence = context.outputs.inventory.evidence.get(output.sha256)
        if output.staged_at and evidence and evidence != context.receipts.get(output.staged_at):
            from tfci.release.bucket.staging import update_receipt

            update_receipt(output.staged_at, output.sha256, evidence, context.session.log)


def run_upload(step: plan.Upload, context: Context) -> None:
    argv = expanded_argv(step, context)
    # gsutil expands a quoted pattern itself.
    named = (Path(step.cwd or context.root, word) for word in argv[1:])
    patterns = [str(path) for path in named]
    for path in context.outputs.paths:
        if path.is_file() and any(path.match(p) or path.is_relative_to(p) for p in patterns):
            _evidence_for(path, context, allow_failed=False)
    run_program(step, argv, context)


def _files_of(step: plan.StageFiles, context: Context) -> list[Path]:
    if isinstance(step.files, tuple):
        return list(step.files)
    folder = context.outputs.folder
    files = {path for pattern in step.patterns for path in folder.glob(pattern) if path.is_file()}
    if step.files == plan.Ref.OUTPUTS:
        files.intersection_update(context.outputs.paths)
    if not files:
        raise UsageError(
            f"There is no {' or '.join(step.patterns)} to stage in {folder}.",
            "Build first, or name the files.",
        )
    return sorted(files)


def _evidence_for(path: Path, context: Context, allow_failed: bool) -> Evidence:
    """Return a file's evidence, and refuse the file if a check failed or did not finish."""
    evidence = context.outputs.evidence(path) or Evidence()
    if failed := evidence.checks_that("failed", "unfinished"):
        results = ", ".join(f"{check} ({evidence.checks[check]})" for check in failed)
        if not allow_failed:
            raise UsageError(
                f"{path.name} has not passed these checks: {results}. Nothing was staged.",
                "Run its job again until they pass, with no_upload if it stages before it tests. "
                "To stage it all the same, use `tfci stage --allow-failed FILE`.",
            )
        evidence.overridden = failed
        context.session.warn(f"{path.name} is staged in spite of: {results}.")
    elif not evidence.origin:
        context.session.warn(f"{path.name} is staged as unproven: no run here built it.")
    elif (pending := evidence.checks_that("pending")) and path not in context.outputs.paths:
        context.session.warn(
            f"{path.name} is staged, but `tfci upload` will refuse it until it passes these "
            f"checks: {', '.join(pending)}."
        )
    return evidence


def _require_proof(path: Path, context: Context) -> None:
    """Refuse a file in the output folder unless a run at this commit made and tested it."""
    evidence, head = context.outputs.evidence(path), context.session.record.commit
    written = context.outputs.inventory.files.get(path)
    commit = evidence.origin.commit if evidence and evidence.origin else written and written.commit
    if not evidence:
        problem = f"No run of tfci has seen {path.name}."
    elif commit != head:
        problem = f"{path.name} is from commit {str(commit)[:12]}, and HEAD is {str(head)[:12]}."
    elif not evidence.checks_that("failed", "unfinished") and evidence.checks_that("pending"):
        checks = ", ".join(evidence.checks_that("pending"))
        problem = f"The run that made {path.name} did not pass all its tests: it awaits {checks}."
    else:
        return
    raise UsageError(
        f"{problem} Nothing was staged.",
        "Run its job again, or move it out of the output folder, or name the files to stage.",
    )
