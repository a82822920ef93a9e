"""A release's files: each is fetched once, hashed and inspected."""

import shutil
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.metadata import RawMetadata
from packaging.requirements import InvalidRequirement, Requirement
from pydantic import JsonValue

from tfci.clib.archive import check_archive, is_c_archive
from tfci.errors import FileError
from tfci.findings import Finding
from tfci.release.bucket.checksums import LocalFile
from tfci.release.kinds import Kind, attested_by
from tfci.release.parallel import each
from tfci.release.progress import Say
from tfci.release.sdist import inspect_sdist
from tfci.release.sources import Fetched, Source
from tfci.release.targets import DistName, dist_named
from tfci.sizes import human
from tfci.wheels.inspection import inspect_wheel

# An inspection uses every core itself. A second fills its gaps, and more only cost memory.
_INSPECTIONS = threading.Semaphore(2)


@dataclass(frozen=True, eq=False)
class Dist:
    """A wheel or a source distribution."""

    name: DistName
    file: LocalFile
    metadata: RawMetadata | None
    """None if the file is too damaged to say."""
    summary: JsonValue = None
    """Kept in the manifest, for the gate of the next release."""

    @property
    def requirements(self) -> list[Requirement]:
        return parse_requirements(self.metadata or {})


@dataclass(frozen=True)
class Contents:
    files: dict[str, Fetched] = field(default_factory=dict)
    dists: list[Dist] = field(default_factory=list)

    @property
    def wheels(self) -> list[Dist]:
        return [dist for dist in self.dists if dist.name.is_wheel]

    def attestations(self, dist: Dist) -> list[Path]:
        return [f.local.path for n, f in self.files.items() if attested_by(n) == dist.name.file]


def parse_requirements(metadata: RawMetadata) -> list[Requirement]:
    """Return those that can be parsed. `inspect` reports the others."""
    requirements = []
    for line in metadata.get("requires_dist", []):
        with suppress(InvalidRequirement):
            requirements.append(Requirement(line))
    return requirements


def fetch(
    source: Source, kinds: Mapping[str, Kind], workspace: Path, say: Say
) -> tuple[Contents, list[Finding]]:
    """Fetch these files into `workspace`, with the distributions side by side at its top."""
    _require_room(workspace, sum(source.sizes[name] for name in kinds))
    dists: dict[str, Dist] = {}

    def fetch_one(number: int, name: str) -> tuple[Fetched, list[Finding]]:
        dist = dist_named(name) if kinds[name] in ("wheel", "sdist") else None
        path = workspace / name if dist else _safe_path(workspace / str(number), name)
        file = source.fetch(name, path)
        say(f"read {name} ({human(file.local.checksum.size)})")
        if not dist:
            return file, within(name, check_archive(path) if is_c_archive(path.name) else [])
        with _INSPECTIONS:
            inspection = (
                inspect_wheel(path, with_surface=True)
                if dist.is_wheel
                else inspect_sdist(path, dist)
            )
        summary = inspection.surface.to_json() if inspection.surface else None
        dists[name] = Dist(dist, file.local, inspection.metadata, summary)
        return file, within(name, inspection.findings)

    names = sorted(kinds)
    results = each(lambda item: fetch_one(*item), enumerate(names))
    files = {name: file for name, (file, _) in zip(names, results, strict=True)}
    findings = [finding for _, of_file in results for finding in of_file]
    return Contents(files, [dists[name] for name in sorted(dists)]), findings


def _require_room(workspace: Path, size: int) -> None:
    if (free := shutil.disk_usage(workspace).free) < size:
        raise FileError(
            f"The release is {human(size)}, and {workspace.parent} has {human(free)} free.",
            "Free some space, or point TMPDIR at a larger disk.",
        )


def _safe_path(folder: Path, name: str) -> Path:
    """Use only the last part of an object's name on disk, as the name may hold `..`."""
    folder.mkdir()
    last = name.rpartition("/")[2]
    return folder / (last.strip(".") or "dots")


def within(name: str, findings: Iterable[Finding]) -> list[Finding]:
    """Put the file's name before each subject."""
    return [
        f if name in f.subject else replace(f, subject=f"{name}: {f.subject}") for f in findings
    ]
