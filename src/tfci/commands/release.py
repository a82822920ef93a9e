"""`tfci release`: showing a release, withdrawing one, and taking files out of staging."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from packaging.version import InvalidVersion, Version
from pydantic_core import to_jsonable_python

from tfci.config.load import Config
from tfci.errors import GateError, SettingsError, UsageError
from tfci.findings import judge
from tfci.masking import mask_message
from tfci.release.bucket import staging
from tfci.release.bucket.credentials import google_credentials, key_file_of
from tfci.release.bucket.releases import Release, Releases
from tfci.release.bucket.storage import Storage
from tfci.release.description import Description, changes, describe_manifest, describe_release
from tfci.release.destinations import Destinations, read_folders, read_indexes
from tfci.release.manifest import MANIFEST, read_manifest
from tfci.release.steps import Delete, ReleaseStage
from tfci.release.targets import dists_among
from tfci.release.withdrawing import Withdrawal
from tfci.report import release as report
from tfci.report import terminal

_say = report.print_progress


def show(config: Config, wanted: str | None, as_json: bool) -> None:
    """Show a version in the bucket, or a manifest file. With neither, show the newest."""
    previous = None
    if wanted and Path(wanted).is_file():
        shown = describe_manifest(read_manifest(Path(wanted)), wanted)
    elif final := _folders(config).final:
        releases = Releases(_storage(config), final)
        release = (
            _existing(releases, _version(wanted)) if wanted else next(releases.standing(), None)
        )
        if not release:
            raise UsageError(f"{final} has no finished release.", "Name a version.")
        shown, before = describe_release(release), next(releases.standing(release.version), None)
        previous = describe_release(before) if before else None
    else:
        shown = _last_local_release(config, wanted)
    changed = changes(previous, shown) if previous else []
    if not as_json:
        report.print_description(shown, previous, changed)
        return
    before_data = {"version": previous.version, "commit": previous.commit} if previous else None
    terminal.print_json(
        to_jsonable_python({**asdict(shown), "previous": before_data, "changes": changed})
    )


def withdraw(config: Config, wanted: str, reason: str, dry_run: bool, as_json: bool) -> None:
    version, places = _version(wanted), _folders(config)
    by_role, problems = read_indexes(config.settings, _say)
    indexes = list(by_role.values())
    for problem in problems:
        terminal.warn(
            f"Yank it on the index of {problem.subject} too, whose settings fail: {problem.reason}"
        )
    stage, projects, conclusion = ReleaseStage("withdraw", []), ["PROJECT"], []
    successor = None
    if places.final:
        storage = _storage(config)
        releases = Releases(storage, places.final)
        release = _existing(releases, version)
        withdrawal = Withdrawal(storage, releases, release, places.latest, indexes, _say)
        successor, steps = withdrawal.plan()
        if not dry_run:
            withdrawal.perform(successor, mask_message(reason))
        stage = ReleaseStage("withdraw", steps)
        projects = sorted({dist.project for dist in dists_among(release.files)})
        conclusion = report.withdrawal_lines(release, places.latest, successor, dry_run=dry_run)
    elif indexes:
        conclusion = ["No bucket is enabled, so nothing was written."]
    else:
        raise SettingsError(
            "No bucket or index is enabled.", "Give the envs of the upload with -e."
        )
    yank = [index.how_to_yank(project, version) for index in indexes for project in projects]
    latest = str(successor.version) if successor else None
    data = {"version": str(version), "latest": latest, "yank": yank}
    conclusion += ["tfci cannot yank. Do that on each index:"] * bool(yank)
    _finish(stage, data, [*conclusion, *(f"  {line}" for line in yank)], dry_run, as_json)


def unstage(config: Config, patterns: Sequence[str], dry_run: bool, as_json: bool) -> None:
    folder = _folders(config, needs_staging=True).staging
    assert folder
    storage = Storage(google_credentials(""), _say)
    files, receipts = staging.find_staged(storage, folder, patterns)
    if not dry_run:
        staging.unstage(storage, files, receipts, _say)
    stage = ReleaseStage("unstage", [Delete(destination=f.uri) for f in (*files, *receipts)])
    count = report.count_of_files(len(files))
    verdict = f"{'Would remove' if dry_run else 'Removed'} {count} from {folder}."
    _finish(stage, {"removed": [file.name for file in files]}, [verdict], dry_run, as_json)


def _finish(
    stage: ReleaseStage, data: Mapping[str, object], lines: list[str], dry_run: bool, as_json: bool
) -> None:
    if as_json:
        terminal.print_json({**data, "stages": [stage.as_json()], "exit_code": 0})
    else:
        report.print_stages([stage] if dry_run else [])
        terminal.say("\n".join(lines))


def _folders(config: Config, *, needs_staging: bool = False) -> Destinations:
    places, findings = read_folders(config.settings, needs_staging=needs_staging)
    judge(
        "The bucket's layout",
        findings,
        (),
        partial(terminal.print_findings, stderr=True),
        GateError,
    )
    return places


def _storage(config: Config) -> Storage:
    return Storage(google_credentials(key_file_of(config.settings)), _say)


def _version(text: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        raise UsageError(f"{text!r} is not a version.", "Write it as in 2.16.0rc1.") from None


def _existing(releases: Releases, version: Version) -> Release:
    if (release := releases.at(version)).listing:
        return release
    raise UsageError(
        f"{release.folder} is empty.", "Check the version, and the envs given with -e."
    )


def _last_local_release(config: Config, wanted: str | None) -> Description:
    path = config.output_dir / MANIFEST
    manifest = read_manifest(path) if path.is_file() else None
    if not manifest or (wanted and str(_version(wanted)) != manifest.version):
        raise UsageError(
            f"No bucket is enabled, and {path} does not describe {wanted or 'a release'}.",
            "Give the envs of the upload with -e, or name a release's manifest file.",
        )
    return describe_manifest(manifest, str(path))
