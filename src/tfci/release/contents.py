"""The staged files: each is downloaded once, hashed and inspected."""

import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.metadata import RawMetadata
from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from tfci.clib.archive import check_archive, is_c_archive
from tfci.errors import FileError
from tfci.findings import Finding
from tfci.release import rules
from tfci.release.bucket.checksums import LocalFile
from tfci.release.bucket.folders import Folder
from tfci.release.bucket.storage import Listing, Storage
from tfci.release.parallel import each
from tfci.release.progress import Say
from tfci.release.targets import WheelName, wheel_named
from tfci.sizes import human
from tfci.wheels.inspection import inspect_wheel

# An inspection uses every core itself. A second fills its gaps, and more only cost memory.
_INSPECTIONS = threading.Semaphore(2)


@dataclass(frozen=True, eq=False)
class Wheel:
    name: WheelName
    file: LocalFile
    metadata: RawMetadata | None
    """None if the wheel is too damaged to say."""

    @property
    def requirements(self) -> list[Requirement]:
        return parse_requirements(self.metadata or {})


@dataclass(frozen=True)
class Contents:
    staged: Listing
    local: dict[str, LocalFile]
    wheels: list[Wheel]

    @property
    def version(self) -> Version | None:
        """None unless the wheels agree, down to the spelling that names the folder."""
        spellings = {str(wheel.name.version) for wheel in self.wheels}
        return Version(spellings.pop()) if len(spellings) == 1 else None


def parse_requirements(metadata: RawMetadata) -> list[Requirement]:
    """Those that can be parsed. `inspect` reports the others."""
    requirements = []
    for line in metadata.get("requires_dist", []):
        with suppress(InvalidRequirement):
            requirements.append(Requirement(line))
    return requirements


def fetch(
    storage: Storage, staging: Folder, listing: Listing, workspace: Path, say: Say
) -> tuple[Contents, list[Finding]]:
    """Download into `workspace`, with the wheels side by side at its top."""
    staged = {name: file for name, file in sorted(listing.items()) if name.isprintable()}
    _require_room(workspace, sum(file.checksum.size for file in staged.values()))
    local: dict[str, LocalFile] = {}
    wheels: dict[str, Wheel] = {}

    def fetch_one(number: int, name: str) -> list[Finding]:
        wheel_name = wheel_named(name)
        path = workspace / name if wheel_name else _safe_path(workspace / str(number), name)
        local[name] = file = storage.download(staged[name], path)
        say(f"downloaded {name} ({human(file.checksum.size)})")
        with _INSPECTIONS:
            if wheel_name:
                inspection = inspect_wheel(path)
                wheels[name] = Wheel(wheel_name, file, inspection.metadata)
                return _within(name, inspection.findings)
            return _within(name, check_archive(path)) if is_c_archive(path.name) else []

    found = each(lambda item: fetch_one(*item), enumerate(staged))
    contents = Contents(staged, local, [wheels[name] for name in sorted(wheels)])
    findings = [*_check_names(listing), *_check_version(contents, staging)]
    return contents, findings + [finding for of_file in found for finding in of_file]


def _require_room(workspace: Path, size: int) -> None:
    if (free := shutil.disk_usage(workspace).free) < size:
        raise FileError(
            f"The release is {human(size)}, and {workspace.parent} has {human(free)} free.",
            "Free some space, or point TMPDIR at a larger disk.",
        )


def _safe_path(folder: Path, name: str) -> Path:
    """An object's name may hold `..`, so only its last part is trusted with the disk."""
    folder.mkdir()
    last = name.rpartition("/")[2]
    return folder / (last.strip(".") or "dots")


def _within(name: str, findings: Sequence[Finding]) -> list[Finding]:
    return [
        f if name in f.subject else replace(f, subject=f"{name}: {f.subject}") for f in findings
    ]


def _check_names(listing: Listing) -> Iterator[Finding]:
    for name in listing:
        if not name.isprintable():
            yield rules.STAGED_NAME.broken(repr(name), "the name has a control character")
        elif name.endswith(".whl") and "/" in name:
            yield rules.NESTED_WHEEL.broken(name, "it goes to the bucket only")
        elif name.endswith(".whl") and not wheel_named(name):
            yield rules.STAGED_NAME.broken(name, "this is not NAME-VERSION-PYTHON-ABI-PLATFORM.whl")


def _check_version(contents: Contents, staging: Folder) -> Iterator[Finding]:
    if not contents.wheels:
        reason = "it has no wheel to give the version" if contents.staged else "it is empty"
        yield rules.EMPTY.broken(str(staging), reason)
    elif contents.version is None:
        by_version: dict[str, list[str]] = {}
        for wheel in contents.wheels:
            by_version.setdefault(str(wheel.name.version), []).append(wheel.name.file)
        for version, (first, *others) in by_version.items():
            yield rules.ONE_VERSION.broken(
                version, first + f" and {len(others)} more" * bool(others)
            )
