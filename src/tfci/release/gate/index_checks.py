"""Whether an index would take the wheels. The rules are PyPI's, from its source."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from packaging.version import Version
from pypi_simple import ProjectPage, ProjectStatus

from tfci.findings import Finding
from tfci.release import rules
from tfci.release.bucket.folders import version_named
from tfci.release.contents import Wheel
from tfci.release.gate.survey import IndexSurvey
from tfci.release.parallel import each
from tfci.sizes import human
from tfci.wheels.platforms import parse_platform

_WINDOW = timedelta(days=14)
_OTHER_SYSTEMS = ("ios_", "android_", "pyemscripten_")
_ACCEPTED_PLAIN_TAGS = ("any", "linux_armv6l", "linux_armv7l")


def check_conflicts(survey: IndexSurvey, wheels: Sequence[Wheel]) -> Iterator[Finding]:
    for wheel in wheels:
        there = survey.hashes.get(wheel.name.file, wheel.file.sha256)
        if there != wheel.file.sha256:
            reason = f"{survey.history.place} has sha256 {there}, and staging {wheel.file.sha256}"
            yield rules.INDEX_CONFLICT.broken(wheel.name.file, reason)


def check_wheel(wheel: Wheel, file_limit: int | None) -> Iterator[Finding]:
    file, size = wheel.name.file, wheel.file.checksum.size
    for tag in sorted({tag.platform for tag in wheel.name.tags}):
        platform = parse_platform(tag)
        is_portable = platform.family != "linux" if platform else tag.startswith(_OTHER_SYSTEMS)
        if not (is_portable or tag in _ACCEPTED_PLAIN_TAGS):
            yield rules.INDEX_TAG.broken(file, f"PyPI refuses the tag {tag}")
    if wheel.name.version.local:
        yield rules.INDEX_VERSION.broken(file, f"+{wheel.name.version.local} is a local version")
    for requirement in wheel.requirements:
        if requirement.url:
            yield rules.INDEX_DIRECT_URL.broken(file, f"it requires {requirement}")
    if file_limit is not None and size > file_limit:
        yield rules.FILE_LIMIT.broken(file, _over(size, file_limit))


def check_projects(
    survey: IndexSurvey, new: Sequence[Wheel], quota: int | None
) -> Iterator[Finding]:
    for project in sorted({wheel.name.project for wheel in new}):
        page = survey.pages[project]
        wheels = [wheel for wheel in new if wheel.name.project == project]
        if page.status in (ProjectStatus.ARCHIVED, ProjectStatus.QUARANTINED):
            yield rules.INDEX_CLOSED.broken(project, f"the index lists it as {page.status.value}")
        opened = _first_upload(page, wheels[0].name.version)
        if opened and datetime.now(UTC) - opened > _WINDOW:
            yield rules.INDEX_WINDOW.broken(project, f"this version dates from {opened:%Y-%m-%d}")
        if quota is not None:
            held = sum(each(survey.index.size, page.packages))
            total = held + sum(wheel.file.checksum.size for wheel in wheels)
            if total > quota:
                yield rules.QUOTA.broken(project, f"with this release, {_over(total, quota)}")


def _first_upload(page: ProjectPage, version: Version) -> datetime | None:
    files = (file for file in page.packages if version_named(file.version or "") == version)
    times = (file.upload_time for file in files if file.upload_time)
    return min((time.replace(tzinfo=time.tzinfo or UTC) for time in times), default=None)


def _over(size: int, limit: int) -> str:
    return f"{human(size)} is {human(size - limit)} over the limit of {human(limit)}"
