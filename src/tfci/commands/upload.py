"""`tfci upload`: the gate, and then either the release or a list of what it would write."""

import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

from tfci.clib.archive import RULES as ARCHIVE_RULES
from tfci.config.load import Config
from tfci.config.matrix import declared_cells
from tfci.errors import GateError, UsageError
from tfci.findings import errors_in, waivable_ids
from tfci.git import head_commit
from tfci.plan import Plan, Stage
from tfci.release.gate.review import Policy, Review, review_release
from tfci.release.manifest import describe_release, write_manifest
from tfci.release.progress import lines_to
from tfci.release.publishing import Publication
from tfci.release.rules import RULES as GATE_RULES
from tfci.release.steps import Check
from tfci.report import release as report
from tfci.report import terminal
from tfci.report.plans import plan_json
from tfci.runner import log
from tfci.runner.session import session
from tfci.wheels.inspection import RULES as WHEEL_RULES

_RULES = GATE_RULES | WHEEL_RULES | ARCHIVE_RULES
_WAIVABLE = set(waivable_ids(_RULES))


def prepare(config: Config, matrix: Sequence[str], waive: Sequence[str], overwrite: bool) -> Policy:
    """Check the command line, and let the libraries see what the env files have set."""
    for rule_id in waive:
        _check_waiver(rule_id)
    declared = declared_cells(matrix or config.settings.release_matrix, config.root)
    config.share_with_libraries()
    return Policy(
        declared=declared,
        waived=_WAIVABLE & {*waive, *config.settings.waive},
        overwrite=overwrite,
        install_indexes=config.settings.release_install_indexes,
    )


def _check_waiver(rule_id: str) -> None:
    if rule_id not in _RULES:
        nearest = get_close_matches(rule_id, _WAIVABLE, 1)
        fix = f"Did you mean {nearest[0]}?" if nearest else "Each finding shows its id in brackets."
        raise UsageError(f"No rule has the id {rule_id}.", fix)
    if rule_id not in _WAIVABLE:
        raise UsageError(f"The rule {rule_id} cannot be waived.", _RULES[rule_id].fix)


def publish(config: Config, policy: Policy, as_json: bool) -> None:
    with session("upload", config, as_json) as run, _workspace() as workspace:
        say = lines_to(run.log)
        with run.stage("gate", fold=False):
            review = review_release(config.settings, policy, Path(workspace), say)
            run.record.findings += review.findings
            run.record.details.update(_details(review))
            run.run_log.keep(log.encode(report.as_text(review.table, review.findings)))
            if not as_json:
                report.print_review(review.table, review.findings)
            if refusal := _refusal(review):
                raise refusal
            publication = Publication(review, say)
        for action in publication.actions():
            with run.stage(action.stage.name):
                action.perform()
        manifest = describe_release(review, publication.latest, head_commit(config.root))
        run.add_output(write_manifest(manifest, config.output_dir))
        run.record.details["manifest"] = manifest


def rehearse(config: Config, policy: Policy, as_json: bool) -> None:
    say = partial(terminal.say, stderr=True)
    with _workspace() as workspace:
        review = review_release(config.settings, policy, Path(workspace), say)
    refusal = _refusal(review)
    stages = [Stage("gate", (Check(source=config.settings.artifact_staging_gcs_uri),))]
    if not refusal:
        stages += [action.stage for action in Publication(review, say).actions()]
    if as_json:
        terminal.print_json(
            {
                **plan_json(Plan("upload", tuple(stages)), config),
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


def _refusal(review: Review) -> GateError | None:
    broken = list(dict.fromkeys(finding.id for finding in errors_in(review.findings)))
    if not broken:
        return None
    waivers = " ".join(f"--waive {rule_id}" for rule_id in broken if rule_id in _WAIVABLE)
    on_purpose = f" To accept what is broken on purpose, add: {waivers}" if waivers else ""
    return GateError(
        f"The gate refused the release ({', '.join(broken)}), and nothing was written.",
        f"Follow the fix of each finding, then run again.{on_purpose}",
    )
