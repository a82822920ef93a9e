"""What `tfci release show` says of a release."""

from dataclasses import dataclass
from typing import Literal

from tfci.evidence import Evidence
from tfci.release.bucket.releases import Release
from tfci.release.kinds import without_version
from tfci.release.manifest import Manifest


@dataclass(frozen=True)
class DescribedFile:
    name: str
    size: int
    sha256: str | None = None
    """None for a file that no manifest lists."""
    evidence: Evidence | None = None
    is_present: bool = True
    """False for a file that the manifest lists and the folder lacks."""


@dataclass(frozen=True)
class Description:
    version: str | None
    place: str
    state: Literal["published", "unfinished", "withdrawn"]
    commit: str | None
    waivers: list[str]
    files: list[DescribedFile]


@dataclass(frozen=True)
class Change:
    name: str
    """With `*` in place of the version."""
    old_size: int | None
    new_size: int | None


def describe_manifest(manifest: Manifest, place: str) -> Description:
    files = [DescribedFile(f.name, f.size, f.sha256, f.evidence) for f in manifest.files]
    waivers = manifest.all_waivers
    return Description(manifest.version, place, "published", manifest.built_from, waivers, files)


def describe_release(release: Release) -> Description:
    """Describe what the folder holds now. Evidence counts only for the bytes that it was for."""
    manifest = release.manifest or Manifest(version=None, commit=None, files=[])
    files = {n: DescribedFile(n, file.checksum.size) for n, file in release.files.items()}
    for file in manifest.files:
        stored = release.listing.get(file.name)
        if not stored or stored.checksum == file.checksum:
            evidence, is_present = file.evidence, bool(stored)
            files[file.name] = DescribedFile(
                file.name, file.size, file.sha256, evidence, is_present
            )
    is_whole = release.is_finished and all(file.is_present for file in files.values())
    return Description(
        str(release.version),
        str(release.folder),
        "withdrawn" if release.is_withdrawn else "published" if is_whole else "unfinished",
        manifest.built_from,
        manifest.all_waivers,
        [files[name] for name in sorted(files)],
    )


def changes(old: Description, new: Description) -> list[Change]:
    """List the files that were added or removed, or whose size differs."""
    before, after = (
        {without_version(file.name, release.version): file.size for file in release.files}
        for release in (old, new)
    )
    every = (Change(n, before.get(n), after.get(n)) for n in sorted(before.keys() | after.keys()))
    return [change for change in every if change.old_size != change.new_size]
