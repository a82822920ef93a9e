"""`tfci upload`: the gate, and then either the release or a list of what it would write."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tfci.config.load import Config
from tfci.config.matrix import declared_cells
from tfci.config.versions import declared_versions
from tfci.errors import GateError, UsageError
from tfci.files import write_atomically
from tfci.findings import Finding, judge
from tfci.masking import mask_data
from tfci.plan import Plan
from tfci.release.formats import encode
from tfci.release.gate.checking import review_release
from tfci.release.gate.review import Request, Review
from tfci.release.manifest import MANIFEST, read_manifest
from tfci.release.progress import lines_to
from tfci.release.publishing import Publication
from tfci.release.sources import LocalFiles
from tfci.release.steps import Check, ReleaseStage
from tfci.release.verdict import Outcome, verdict_of
from tfci.report import release as report
from tfci.report import terminal
from tfci.report.plans import plan_json
from tfci.runner import log
from tfci.runner.inventory import inventory_of
from tfci.runner.outputs import Outputs
from tfci.runner.session import job_environment, session
from tfci.waivers import read_waivers


def prepare(
    config: Config,
    files: Sequence[Path],
    *,
    matrix: Sequence[str],
    waive: Sequence[str],
    previous: Sequence[Path],
    overwrite: bool,
    dry_run: bool,
) -> Request:
    """Check the command line and the declared table."""
    waivers = read_waivers(waive, config.settings.waive)
    if config.output_dir / MANIFEST in map(Path.resolve, previous) and not dry_run:
        raise UsageError(
            f"--previous names {config.output_dir / MANIFEST}, which this run replaces.",
            "Copy it to another folder, and name the copy.",
        )
    return Request(
        local=LocalFiles(files, inventory_of(config.root).evidence) if files else None,
        declared=declared_cells(matrix or config.settings.release_matrix, config.root),
        waivers=waivers,
        overwrite=overwrite,
        previous=[read_manifest(path) for path in previous],
        checkout_versions=declared_versions(config),
        dry_run=dry_run,
    )


def publish(config: Config, request: Request, as_json: bool) -> None:
    with session("upload", config, as_json) as run, _workspace() as workspace:
        _set_manifest_aside(run.outputs)
        say, details = lines_to(run.log), run.record.details

        def show(findings: list[Finding]) -> None:
            run.record.findings += findings
            run.run_log.keep(log.encode(report.as_text(review.table, findings)))
            if not as_json:
                report.print_review(review.table, findings)

        with run.stage("gate", fold=False):
            review = review_release(config.settings, request, Path(workspace), say)
            details.update(_details(review, None, "refused"))
            _judge(review, request, show)
            publication = Publication(review, say)
        outcome: Outcome = "failed"
        try:
            for action in publication.actions:
                with run.stage(action.stage.name):
                    action.perform()
            outcome = "published"
        finally:
            details.update(_details(review, publication, outcome))
        manifest = publication.local_manifest()
        # The summaries are large, and masking could damage their encoding.
        shown = mask_data(manifest.model_dump(exclude={"files": {"__all__": {"summary"}}}))
        details["manifest"] = shown
        pairs = zip(shown["files"], manifest.files, strict=True)
        whole = shown | {"files": [entry | {"summary": file.summary} for entry, file in pairs]}
        write_atomically(config.output_dir / MANIFEST, encode(whole).decode())
        run.outputs.add(config.output_dir / MANIFEST)


def dry_run(config: Config, request: Request, as_json: bool) -> None:
    say = report.print_progress
    with job_environment(config), _workspace() as workspace:
        review = review_release(config.settings, request, Path(workspace), say)
    publication = refusal = None
    try:
        _judge(review, request, lambda _: None)
        publication = Publication(review, say)
    except GateError as error:
        refusal = error
    stages = [action.stage for action in publication.actions] if publication else []
    details = _details(review, publication, "refused" if refusal else "planned")
    if as_json:
        source = request.local.place if request.local else config.settings.artifact_staging_gcs_uri
        gate = ReleaseStage("gate", [Check(source=source)])
        terminal.print_json(
            {
                **plan_json(Plan("upload", ()), config),
                "stages": [stage.as_json() for stage in (gate, *stages)],
                "findings": [asdict(finding) for finding in review.findings],
                "details": details,
                "exit_code": refusal.exit_code if refusal else 0,
            }
        )
    else:
        report.print_review(review.table, review.findings)
        report.print_stages(stages if review.surveys else [])
        terminal.say("\n".join(details["conclusion"]))
    if refusal:
        raise refusal


def _workspace() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="tfci-release-")


def _set_manifest_aside(outputs: Outputs) -> None:
    """Rename the last release's manifest, which would pass for this run's if this one fails."""
    path, aside = outputs.folder / MANIFEST, outputs.folder / f"earlier-{MANIFEST}"
    outputs.make_room(path)
    if path.exists():
        outputs.make_room(aside)
        outputs.register(path.replace(aside))


def _details(review: Review, publication: Publication | None, outcome: Outcome) -> dict[str, Any]:
    verdict = verdict_of(review, publication, outcome)
    return {
        "version": str(review.selection.version or "") or None,
        "table": list(map(asdict, review.table)),
        "verdict": asdict(verdict),
        "conclusion": report.verdict_lines(verdict),
    }


def _judge(review: Review, request: Request, show: Callable[[list[Finding]], None]) -> None:
    def keep_and_show(findings: list[Finding]) -> None:
        review.findings = findings
        show(findings)

    judge("The release", review.findings, request.waivers, keep_and_show, GateError)
