"""Whether an index would take the release, given what it holds. The limits are PyPI's."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from packaging.version import Version
from pypi_simple import ProjectPage, ProjectStatus

from tfci.findings import Finding
from tfci.release import rules
from tfci.release.bucket.folders import version_named
from tfci.release.contents import Contents, Dist
from tfci.release.gate.survey import IndexSurvey
from tfci.release.index.reading import is_yanked
from tfci.release.parallel import each
from tfci.sizes import human

_WINDOW = timedelta(days=14)


def check_conflicts(survey: IndexSurvey, dists: Sequence[Dist]) -> Iterator[Finding]:
    for dist in dists:
        if survey.hashes.get(dist.name.file, dist.file.sha256) != dist.file.sha256:
            reason = f"{survey.place} has other bytes under this name"
            yield rules.INDEX_CONFLICT.broken(dist.name.file, reason)


def check_yanked(survey: IndexSurvey, versions: Mapping[str, Version]) -> Iterator[Finding]:
    for project, version in versions.items():
        if is_yanked(survey.pages[project], version):
            yield rules.WITHDRAWN.broken(
                str(version), f"{survey.place}{project}/ lists it as yanked"
            )


def check_attestations(survey: IndexSurvey, contents: Contents) -> Iterator[Finding]:
    index, new = survey.index, survey.lacking(contents.dists)
    if not (new and index.twine.sends_attestations):
        return
    if index.twine.is_pypi and index.login[1]:
        reason = "PyPI takes attestations only with trusted publishing, and an API token is set"
        yield rules.ATTESTATION.broken(index.twine.url, reason)
    for dist in new:
        if not (paths := contents.attestations(dist)):
            yield rules.ATTESTATION.broken(dist.name.file, "no attestation lies beside it")
        for path in paths:
            try:
                json.loads(path.read_bytes())
            except ValueError:
                yield rules.ATTESTATION.broken(path.name, "it is not JSON")


def check_size(dist: Dist, limit: int | None) -> Iterator[Finding]:
    if limit is not None and dist.file.checksum.size > limit:
        yield rules.FILE_LIMIT.broken(dist.name.file, _over(dist.file.checksum.size, limit))


def check_projects(
    survey: IndexSurvey, new: Sequence[Dist], quota: int | None
) -> Iterator[Finding]:
    for project in sorted({dist.name.project for dist in new}):
        page = survey.pages[project]
        dists = [dist for dist in new if dist.name.project == project]
        if page.status in (ProjectStatus.ARCHIVED, ProjectStatus.QUARANTINED):
            yield rules.INDEX_CLOSED.broken(project, f"the index lists it as {page.status.value}")
        opened = _first_upload(page, dists[0].name.version)
        if opened and datetime.now(UTC) - opened > _WINDOW:
            yield rules.INDEX_WINDOW.broken(project, f"this version dates from {opened:%Y-%m-%d}")
        if quota is not None:
            held = sum(each(survey.index.size, page.packages))
            total = held + sum(dist.file.checksum.size for dist in dists)
            if total > quota:
                yield rules.QUOTA.broken(project, f"with this release, {_over(total, quota)}")


def _first_upload(page: ProjectPage, version: Version) -> datetime | None:
    files = (file for file in page.packages if version_named(file.version or "") == version)
    times = (file.upload_time for file in files if file.upload_time)
    return min((time.replace(tzinfo=time.tzinfo or UTC) for time in times), default=None)


def _over(size: int, limit: int) -> str:
    return f"{human(size)} is {human(size - limit)} over the limit of {human(limit)}"
