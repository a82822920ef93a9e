"""Whether all wheels of a project declare the same dependencies."""

import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from packaging.metadata import RawMetadata, parse_email
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tfci.findings import Finding
from tfci.release import rules
from tfci.release.bucket.storage import Storage
from tfci.release.contents import Dist, parse_requirements
from tfci.release.gate.survey import BucketSurvey, IndexSurvey
from tfci.release.targets import wheels_among

_MOST_SHOWN = 4
_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")


def declared(metadata: RawMetadata) -> frozenset[str]:
    """Return what a resolver reads, with order, spacing and names normalised."""
    pythons = "".join(metadata.get("requires_python", "").split()).split(",")
    return frozenset(
        [
            *map(_normalised, parse_requirements(metadata)),
            *(f"extra {canonicalize_name(name)}" for name in metadata.get("provides_extra", [])),
            *(f"Python {specifier}" for specifier in pythons if specifier),
        ]
    )


def _normalised(requirement: Requirement) -> str:
    requirement.name = canonicalize_name(requirement.name)
    requirement.extras = {canonicalize_name(extra) for extra in requirement.extras}
    return str(requirement)


def check_same_dependencies(
    wheels: Sequence[Dist],
    published: Mapping[str, tuple[str, RawMetadata]],
    may_differ: Callable[[str], bool],
) -> Iterator[Finding]:
    """Compare each wheel with a published one of its project, or else with the majority.

    Wheels that `may_differ` do not count towards the majority, however many they are.
    """
    groups: dict[str, dict[frozenset[str], list[str]]] = {}
    for wheel in wheels:
        if wheel.metadata is not None:
            kinds = groups.setdefault(wheel.name.project, {})
            kinds.setdefault(declared(wheel.metadata), []).append(wheel.name.file)
    for project, kinds in groups.items():
        usual, (model, *_) = max(
            kinds.items(),
            key=lambda kind: (sum(not may_differ(file) for file in kind[1]), len(kind[1])),
        )
        if project in published:
            file, metadata = published[project]
            usual, model = declared(metadata), f"the published {file}"
        for kind, files in kinds.items():
            if kind != usual:
                reason = f"beside {model}, it {_difference(kind, usual)}"
                yield from (rules.SAME_DEPENDENCIES.broken(file, reason) for file in files)


def _difference(kind: frozenset[str], usual: frozenset[str]) -> str:
    def some(lines: frozenset[str]) -> str:
        more = f" and {len(lines) - _MOST_SHOWN} more" if len(lines) > _MOST_SHOWN else ""
        return ", ".join(f"`{line}`" for line in sorted(lines)[:_MOST_SHOWN]) + more

    changes = {"adds": kind - usual, "lacks": usual - kind}
    return "; ".join(f"{verb} {some(lines)}" for verb, lines in changes.items() if lines)


def published_metadata(
    wheels: Sequence[Dist],
    storage: Storage | None,
    bucket: BucketSurvey | None,
    indexes: Sequence[IndexSurvey],
    may_differ: Callable[[str], bool],
) -> dict[str, tuple[str, RawMetadata]]:
    """For each project that gets a late wheel, read the metadata of a published one."""
    staged = {wheel.name.file for wheel in wheels}
    wanted = {wheel.name.project for wheel in wheels}
    found: dict[str, tuple[str, RawMetadata]] = {}

    def samples(survey: BucketSurvey | IndexSurvey) -> dict[str, str]:
        out = wheels_among(n for n in survey.current if n not in staged and not may_differ(n))
        return {wheel.project: wheel.file for wheel in out if wheel.project in wanted - set(found)}

    with tempfile.NamedTemporaryFile() as scratch:
        path = Path(scratch.name)
        for survey in indexes:
            for project, file in samples(survey).items():
                package = survey.published[file]
                if package.has_metadata:
                    text = survey.index.download(package.metadata_url, path).read_bytes()
                else:
                    text = _metadata_in(survey.index.download(package.url, path))
                found[project] = file, parse_email(text)[0]
        if storage and bucket:
            for project, file in samples(bucket).items():
                text = _metadata_in(storage.download(bucket.release.listing[file], path).path)
                found[project] = file, parse_email(text)[0]
    return {project: sample for project, sample in found.items() if sample[1]}


def _metadata_in(wheel: Path) -> bytes:
    """Return nothing for a damaged wheel: it is published, and must not block a sound one."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            return archive.read(next(filter(_METADATA.fullmatch, archive.namelist())))
    except (zipfile.BadZipFile, zlib.error, StopIteration):
        return b""
