"""Checking a staged release as a set, before the first write. Nothing here writes to a server."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from tfci.config.matrix import Cell
from tfci.config.settings import Settings
from tfci.errors import TransferError
from tfci.findings import Finding, Rule, Waiver
from tfci.release import rules
from tfci.release.bucket import copying
from tfci.release.bucket.credentials import google_credentials, uses_emulator
from tfci.release.bucket.folders import Folder
from tfci.release.bucket.storage import Denied, Listing, Storage
from tfci.release.contents import Contents, fetch
from tfci.release.destinations import FIRST_INDEX, Destinations, read_destinations
from tfci.release.gate import index_checks
from tfci.release.gate.completeness import Entry, check_completeness
from tfci.release.gate.dependencies import check_same_dependencies, published_metadata
from tfci.release.gate.resolver import check_requirements
from tfci.release.gate.survey import BucketSurvey, History, IndexSurvey, survey_bucket, survey_index
from tfci.release.progress import Say
from tfci.release.targets import wheels_among


@dataclass(frozen=True)
class Policy:
    """What the release engineer has decided beyond the destinations."""

    declared: Sequence[Cell]
    waivers: Collection[Waiver]
    overwrite: bool
    install_indexes: Sequence[str]


@dataclass
class Review:
    """All that the gate found. A part that it could not reach stays empty."""

    destinations: Destinations
    findings: list[Finding]
    storage: Storage | None = None
    contents: Contents = field(default_factory=lambda: Contents({}, {}, []))
    bucket: BucketSurvey | None = None
    indexes: dict[str, IndexSurvey] = field(default_factory=dict)
    table: list[Entry] = field(default_factory=list)

    @property
    def histories(self) -> list[History]:
        return [survey.history for survey in (self.bucket, *self.indexes.values()) if survey]

    @contextmanager
    def noting(self, rule: Rule, subject: object) -> Iterator[None]:
        """Make a finding of a failed read, and go on with the other checks."""
        try:
            yield
        except TransferError as error:
            self.findings.append(rule.broken(str(subject), error.cause))


def review_release(settings: Settings, policy: Policy, workspace: Path, say: Say) -> Review:
    """Download staging into `workspace`, and find every problem at once."""
    review = Review(*read_destinations(settings, say))
    key_file = _key_file(settings)
    with review.noting(rules.CREDENTIALS, "GCS"):
        review.storage = Storage(google_credentials(key_file), say)
    if (storage := review.storage) and (staging := review.destinations.staging):
        with review.noting(rules.UNREADABLE, "staging"):
            reader, listing = _list_staging(storage, staging, key_file, say)
            review.contents, findings = fetch(reader, staging, listing, workspace, say)
            review.findings += findings
        if version := review.contents.version:
            _survey(review, storage, version, policy)
            _check_completeness(review, policy)
            _check_bucket(review, storage, version, policy)
        _check_indexes(review, settings)
        _check_dependencies(review, storage, policy, say)
    return review


def _key_file(settings: Settings) -> str:
    path = settings.artifact_final_gcs_sa_path
    return str(Path(settings.git_dir, path)) if path and settings.artifact_final_gcs_enable else ""


def _list_staging(
    storage: Storage, staging: Folder, key_file: str, say: Say
) -> tuple[Storage, Listing]:
    """Upstream reads staging as the runner, so the key that writes releases may not see it."""
    try:
        return storage, storage.files(staging)
    except Denied:
        if not key_file:
            raise
    runner = Storage(google_credentials(""), say)
    return runner, runner.files(staging)


def _survey(review: Review, storage: Storage, version: Version, policy: Policy) -> None:
    places, wheels = review.destinations, review.contents.wheels
    if places.final:
        with review.noting(rules.UNREADABLE, places.final):
            review.bucket = survey_bucket(storage, places.final, places.latest, version)
    projects: set[str] = {wheel.name.project for wheel in wheels}
    projects.update(project for cell in policy.declared for project in cell.projects)
    projects.update(w.project for h in review.histories for w in (*h.current, *h.previous))
    for role, index in places.indexes.items():
        with review.noting(rules.UNREADABLE, index.twine.url):
            review.indexes[role] = survey_index(index, sorted(projects), version, wheels)


def _check_completeness(review: Review, policy: Policy) -> None:
    wheels = [wheel.name for wheel in review.contents.wheels]
    review.table, findings = check_completeness(wheels, review.histories, policy.declared)
    review.findings += findings


def _check_bucket(review: Review, storage: Storage, version: Version, policy: Policy) -> None:
    bucket, latest = review.bucket, review.destinations.latest
    if not bucket:
        return
    for wheel in wheels_among(bucket.published):
        if wheel.version != version:
            reason = f"{wheel.file} lies in {bucket.folder}"
            review.findings.append(rules.ONE_VERSION.broken(str(wheel.version), reason))
    staged = copying.checksums(review.contents.staged)
    slots = copying.slots_to_fill(staged, bucket.folder, bucket.published)
    replaced = [slot for slot in slots if slot.generation]
    if not policy.overwrite:
        reason = "it differs from the staged file"
        review.findings += [rules.BUCKET_CONFLICT.broken(slot.uri, reason) for slot in replaced]
    needs_delete = {bucket.folder.bucket: bool(replaced)}
    if latest and copying.newest_in(bucket.in_latest, version) == version:
        wanted = copying.checksums(bucket.published) | staged
        for name in copying.other_releases(copying.stale(wanted, bucket.in_latest)):
            reason = f"its subfolder {name} looks like a release"
            review.findings.append(rules.UNSAFE_DELETE.broken(str(latest), reason))
        needs_delete[latest.bucket] = True
    if not uses_emulator():
        _check_permissions(review, storage, needs_delete)


def _check_permissions(review: Review, storage: Storage, needs_delete: dict[str, bool]) -> None:
    for name, deletes in needs_delete.items():
        needed = ["storage.objects.create", *["storage.objects.delete"] * deletes]
        with review.noting(rules.PERMISSION, f"gs://{name}"):
            if lacking := storage.lacks(name, needed):
                reason = f"the identity lacks {' and '.join(lacking)}"
                review.findings.append(rules.PERMISSION.broken(f"gs://{name}", reason))


def _check_indexes(review: Review, settings: Settings) -> None:
    wheels = review.contents.wheels
    for survey in review.indexes.values():
        review.findings += index_checks.check_conflicts(survey, wheels)
    if not settings.artifact_final_pypi_enable:
        return
    first = review.indexes.get(FIRST_INDEX)
    new = first.lacking(wheels) if first else wheels
    for wheel in new:
        review.findings += index_checks.check_wheel(wheel, settings.artifact_final_pypi_file_limit)
    if first:
        quota = settings.artifact_final_pypi_project_limit
        with review.noting(rules.UNREADABLE, first.history.place):
            review.findings += index_checks.check_projects(first, new, quota)


def _check_dependencies(review: Review, storage: Storage, policy: Policy, say: Say) -> None:
    wheels, surveys = review.contents.wheels, list(review.indexes.values())
    published = {}
    with review.noting(rules.UNREADABLE, "a published wheel"):
        published = published_metadata(wheels, storage, review.bucket, surveys)
    review.findings += check_same_dependencies(wheels, published)
    # Against an index that could not be read, every requirement would seem to be missing.
    if wheels and len(surveys) == len(review.destinations.indexes):
        say("resolving the requirements")
        index = surveys[0].index if surveys else None
        review.findings += check_requirements(wheels, index, policy.install_indexes)
