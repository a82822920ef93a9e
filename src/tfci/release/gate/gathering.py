"""Reading all that the gate judges: the files, their receipts and the destinations."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from tfci.config.settings import Settings
from tfci.evidence import Evidence
from tfci.release import rules
from tfci.release.bucket.credentials import google_credentials, key_file_of
from tfci.release.bucket.releases import Releases
from tfci.release.bucket.storage import Denied, Storage
from tfci.release.contents import fetch
from tfci.release.destinations import read_destinations
from tfci.release.gate import bucket_checks
from tfci.release.gate.review import Request, Review
from tfci.release.gate.selection import select
from tfci.release.gate.survey import baselines_of, survey_bucket, survey_index
from tfci.release.manifest import ManifestFile
from tfci.release.progress import Say
from tfci.release.receipts import combined
from tfci.release.sources import Source, StagingFolder
from tfci.release.targets import DistName, wheels_among
from tfci.wheels.threads import thread_pool


def gather(settings: Settings, request: Request, workspace: Path, say: Say) -> Review:
    """Fetch the files into `workspace`, and survey the destinations meanwhile."""
    places, findings = read_destinations(
        settings, say, from_staging=not request.local, is_only_a_check=request.is_only_a_check
    )
    review = Review(places, findings)
    if places.final or not request.local:
        with review.on_failure(rules.CREDENTIALS, "GCS"):
            review.storage = Storage(google_credentials(key_file_of(settings)), say)
    with review.on_failure(rules.UNREADABLE, "the release's files"):
        if source := request.local or _open_staging(review, settings, say):
            _read(review, source, settings, request, workspace, say)
            _describe_files(review, workspace, say)
    return review


def _open_staging(review: Review, settings: Settings, say: Say) -> StagingFolder | None:
    """List staging with the release's key, or else with the default credentials.

    Upstream reads staging as the runner, so the key that writes releases may not see it.
    """
    if not (review.storage and review.destinations.staging):
        return None
    try:
        return StagingFolder(review.storage, review.destinations.staging)
    except Denied:
        if not key_file_of(settings):
            raise
    return StagingFolder(Storage(google_credentials(""), say), review.destinations.staging)


def _read(
    review: Review, source: Source, settings: Settings, request: Request, workspace: Path, say: Say
) -> None:
    review.selection, findings = select(
        source,
        settings.release_extra_files,
        partial(_are_published, review),
        one_version=settings.artifact_final_gcs_enable,
    )
    review.findings += findings
    with thread_pool(1) as pool:
        surveyed = pool.submit(_survey, review, request)
        review.contents, findings = fetch(source, review.selection.kinds, workspace, say)
        surveyed.result()
    review.findings += findings


def _are_published(review: Review, dists: Sequence[DistName]) -> bool:
    """Say whether the bucket, or with none the first index, has all these files of one version."""
    names: Iterable[str] = ()
    if review.storage and (final := review.destinations.final):
        names = Releases(review.storage, final).at(dists[0].version).files
    elif index := next(iter(review.destinations.indexes.values()), None):
        names = (package.filename for package in index.page(dists[0].project).packages)
    return {dist.file for dist in dists} <= set(names)


def _survey(review: Review, request: Request) -> None:
    places, version = review.destinations, review.selection.version
    if not (versions := review.selection.versions):
        return
    if review.storage and places.final and version:
        with review.on_failure(rules.UNREADABLE, places.final):
            review.bucket = survey_bucket(review.storage, places.final, places.latest, version)
            review.earlier = review.bucket.release.manifest
    for manifest in request.previous:
        if not version or manifest.version != str(version):
            review.baselines += baselines_of(manifest)
        elif not places.final:
            review.earlier = manifest
    if version:  # Other projects of this version may be on an index already.
        others = [project for cell in request.declared for project in cell.projects]
        if bucket := review.bucket:
            names = [*bucket.current, *(name for b in bucket.baselines for name in b.names)]
            others += [wheel.project for wheel in wheels_among(names)]
        versions = dict.fromkeys(sorted({*versions, *others}), version)
    staged = [dist.file for dist in review.selection.dists]
    for role, index in places.indexes.items():
        with review.on_failure(rules.UNREADABLE, index.twine.url):
            review.indexes[role] = survey_index(index, versions, staged)
    review.baselines += [baseline for survey in review.surveys for baseline in survey.baselines]


def _describe_files(review: Review, workspace: Path, say: Say) -> None:
    recorded = review.earlier.by_name if review.earlier else {}
    files = {} if review.bucket else dict(recorded)
    if review.storage and review.bucket:
        with review.on_failure(rules.UNREADABLE, review.bucket.place):
            files = bucket_checks.published_files(
                review.storage, review.bucket.release, review.contents, workspace, say
            )
    summaries = {dist.name.file: dist.summary for dist in review.contents.dists}
    for name, fetched in review.contents.files.items():
        known = recorded.get(name)
        earlier = known.evidence if known and known.sha256 == fetched.local.sha256 else Evidence()
        file = files[name] = ManifestFile.of(name, fetched.local)
        file.evidence, file.summary = combined(earlier, fetched.evidence), summaries.get(name)
    review.files = [files[name] for name in sorted(files)]
