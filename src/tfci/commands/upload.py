"""`tfci upload`: the gate, and then either the release or a list of what it would write."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from tfci.config.load import Config
from tfci.config.matrix import declared_cells
from tfci.errors import GateError
from tfci.findings import Finding, judge
from tfci.git import head_commit
from tfci.plan import Plan
from tfci.release.gate.review import Policy, Review, review_release
from tfci.release.manifest import FILE_NAME as MANIFEST_NAME
from tfci.release.manifest import describe_release, write_manifest
from tfci.release.progress import lines_to
from tfci.release.publishing import Publication
from tfci.release.steps import Check, ReleaseStage
from tfci.report import release as report
from tfci.report import terminal
from tfci.report.plans import plan_json
from tfci.runner import log
from tfci.runner.session import job_environment, session
from tfci.waivers import read_waivers


def prepare(config: Config, matrix: Sequence[str], waive: Sequence[str], overwrite: bool) -> Policy:
    """Check the command line and the declared table."""
    waivers = read_waivers(waive, config.settings.waive)
    declared = declared_cells(matrix or config.settings.release_matrix, config.root)
    return Policy(
        declared=declared,
        waivers=waivers,
        overwrite=overwrite,
        install_indexes=config.settings.release_install_indexes,
    )


def publish(config: Config, policy: Policy, as_json: bool) -> None:
    with session("upload", config, as_json) as run, _workspace() as workspace:
        say = lines_to(run.log)
        with run.stage("gate", fold=False):
            review = review_release(config.settings, policy, Path(workspace), say)
            run.record.details.update(_details(review))

            def show(findings: list[Finding]) -> None:
                run.record.findings += findings
                run.run_log.keep(log.encode(report.as_text(review.table, findings)))
                if not as_json:
                    report.print_review(review.table, findings)

            _judge(review, policy, show)
            publication = Publication(review, say)
        for action in publication.actions():
            with run.stage(action.stage.name):
                action.perform()
        manifest = describe_release(review, publication.latest, head_commit(config.root))
        run.outputs.make_room(config.output_dir / MANIFEST_NAME)
        run.outputs.add(write_manifest(manifest, config.output_dir))
        run.record.details["manifest"] = manifest


def rehearse(config: Config, policy: Policy, as_json: bool) -> None:
    say = partial(terminal.say, stderr=True)
    with job_environment(config), _workspace() as workspace:
        review = review_release(config.settings, policy, Path(workspace), say)
    refusal = None
    try:
        _judge(review, policy, lambda _: None)
    except GateError as error:
        refusal = error
    stages = [ReleaseStage("gate", (Check(source=config.settings.artifact_staging_gcs_uri),))]
    if not refusal:
        stages += [action.stage for action in Publication(review, say).actions()]
    if as_json:
        terminal.print_json(
            {
                **plan_json(Plan("upload", ()), config),
                "stages": [stage.as_json() for stage in stages],
                "findings": [asdict(finding) for finding in review.findings],
                "details": _details(review),
                "exit_code": refusal.exit_code if refusal else 0,
            }
        )
    else:
        report.print_review(review.table, review.findings)
        report.print_stages(stages[1:])
    if refusal:
        raise refusal


def _workspace() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="tfci-release-")


def _details(review: Review) -> dict[str, Any]:
    version = review.contents.version
    return {"version": version and str(version), "table": list(map(asdict, review.table))}


def _judge(review: Review, policy: Policy, show: Callable[[list[Finding]], None]) -> None:
    def keep_and_show(findings: list[Finding]) -> None:
        review.findings = findings
        show(findings)

    what = "Nothing was written, as the release"
    judge(what, review.findings, policy.waivers, keep_and_show, GateError)
