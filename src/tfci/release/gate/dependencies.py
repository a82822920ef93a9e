"""Whether all wheels of a project declare the same dependencies."""

import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from packaging.metadata import RawMetadata, parse_email
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tfci.findings import Finding
from tfci.release import rules
from tfci.release.bucket.storage import Storage
from tfci.release.contents import Wheel, parse_requirements
from tfci.release.gate.survey import BucketSurvey, History, IndexSurvey

_MOST_SHOWN = 4
_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")


def declared(metadata: RawMetadata) -> frozenset[str]:
    """What a resolver reads, with order, spacing and the spelling of names evened out."""
    pythons = "".join(metadata.get("requires_python", "").split()).split(",")
    return frozenset(
        [
            *map(_evened, parse_requirements(metadata)),
            *(f"extra {canonicalize_name(name)}" for name in metadata.get("provides_extra", [])),
            *(f"Python {specifier}" for specifier in pythons if specifier),
        ]
    )


def _evened(requirement: Requirement) -> str:
    requirement.name = canonicalize_name(requirement.name)
    requirement.extras = {canonicalize_name(extra) for extra in requirement.extras}
    return str(requirement)


def check_same_dependencies(
    wheels: Sequence[Wheel], published: Mapping[str, tuple[str, RawMetadata]]
) -> Iterator[Finding]:
    """Compare each wheel with a published one of its project, or else with the majority."""
    groups: dict[str, dict[frozenset[str], list[str]]] = {}
    for wheel in wheels:
        if wheel.metadata is not None:
            kinds = groups.setdefault(wheel.name.project, {})
            kinds.setdefault(declared(wheel.metadata), []).append(wheel.name.file)
    for project, kinds in groups.items():
        usual, (model, *_) = max(kinds.items(), key=lambda kind: len(kind[1]))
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
    wheels: Sequence[Wheel],
    storage: Storage,
    bucket: BucketSurvey | None,
    indexes: Sequence[IndexSurvey],
) -> dict[str, tuple[str, RawMetadata]]:
    """For each project that gets a late wheel, the name and metadata of one that is out."""
    staged = {wheel.name.file for wheel in wheels}
    wanted = {wheel.name.project for wheel in wheels}
    found: dict[str, tuple[str, RawMetadata]] = {}

    def samples(history: History) -> dict[str, str]:
        out = (wheel for wheel in history.current if wheel.file not in staged)
        return {wheel.project: wheel.file for wheel in out if wheel.project in wanted - set(found)}

    with tempfile.NamedTemporaryFile() as scratch:
        path = Path(scratch.name)
        for survey in indexes:
            for project, file in samples(survey.history).items():
                package = survey.published[file]
                if package.has_metadata:
                    text = survey.index.download(package.metadata_url, path).read_bytes()
                else:
                    text = _metadata_in(survey.index.download(package.url, path))
                found[project] = file, parse_email(text)[0]
        if bucket:
            for project, file in samples(bucket.history).items():
                text = _metadata_in(storage.download(bucket.published[file], path).path)
                found[project] = file, parse_email(text)[0]
    return {project: sample for project, sample in found.items() if sample[1]}


def _metadata_in(wheel: Path) -> bytes:
    """Nothing, for a damaged wheel: it is already out, and must not hold up a sound one."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            return archive.read(next(filter(_METADATA.fullmatch, archive.namelist())))
    except (zipfile.BadZipFile, zlib.error, StopIteration):
        return b""
