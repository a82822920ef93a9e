"""The versions that the final folder holds."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from tfci.release.bucket.folders import Folder, folder_name, version_named
from tfci.release.bucket.storage import Listing, Storage
from tfci.release.formats import decode
from tfci.release.manifest import CHECKSUMS, MANIFEST, OWN_FILES, WITHDRAWN, Manifest
from tfci.release.targets import versions_among


class Release:
    """One version's folder, as it was when listed."""

    def __init__(self, storage: Storage, folder: Folder, version: Version) -> None:
        self._storage, self.folder, self.version = storage, folder, version
        self.listing = storage.files(folder)

    @property
    def files(self) -> Listing:
        """The published files, without those that tfci adds."""
        return {name: file for name, file in self.listing.items() if name not in OWN_FILES}

    @cached_property
    def manifest(self) -> Manifest | None:
        stored = self.listing.get(MANIFEST)
        return decode(Manifest, self._storage.read(stored), stored.uri) if stored else None

    def download(self, name: str, path: Path) -> None:
        self._storage.download(self.listing[name], path)

    @property
    def is_withdrawn(self) -> bool:
        return WITHDRAWN in self.listing

    @property
    def is_finished(self) -> bool:
        """Whether an upload of it completed. One by upstream's script or tfci 0.1.0 always has."""
        return CHECKSUMS in self.listing or not self.manifest or self.manifest.format == 1

    @property
    def is_standing(self) -> bool:
        return bool(self.files) and not self.is_withdrawn and self.is_finished

    @cached_property
    def unfinished_files(self) -> list[str]:
        """The files of an upload that is still running, or was stopped."""
        if not self.manifest or self.manifest.format == 1:
            return []
        stored = self.listing.get(CHECKSUMS)
        finished = set(self._storage.read(stored).splitlines(keepends=True) if stored else ())
        own = (file for file in self.manifest.files if file.added_by_tfci)
        return [file.name for file in own if file.checksum_line not in finished]


class Releases:
    def __init__(self, storage: Storage, final: Folder) -> None:
        self._storage, self.final = storage, final

    def at(self, version: Version) -> Release:
        """Return the version's folder, under any spelling: 2.0 and 2.0.0 are one version."""
        names = [name for other, name in self._folders if other == version]
        name = names[0] if names and folder_name(version) not in names else folder_name(version)
        return Release(self._storage, self.final / name, version)

    def rules_out(self, version: Version) -> bool:
        """Whether the bucket has this version as withdrawn or unfinished."""
        is_there = any(other == version for other, _ in self._folders)
        return is_there and ((release := self.at(version)).is_withdrawn or not release.is_finished)

    @cached_property
    def _folders(self) -> list[tuple[Version, str]]:
        named = ((version_named(name), name) for name in self._storage.subfolders(self.final))
        return sorted(((version, name) for version, name in named if version), reverse=True)

    def versions(self) -> list[Version]:
        """List the version of every folder, oldest first."""
        return sorted({version for version, _ in self._folders})

    def standing(self, below: Version | None = None, *, final: bool = False) -> Iterator[Release]:
        """Yield the finished releases that are not withdrawn, the newest first."""
        for version, name in self._folders:
            if (below and version >= below) or (final and version.is_prerelease):
                continue
            release = Release(self._storage, self.final / name, version)
            if release.is_standing:
                yield release

    def newest_in(self, latest: Listing, above: Version | None = None) -> Release | None:
        """Find the newest release that has files in the latest folder and is not withdrawn."""
        versions = sorted(v for v in versions_among(latest) if not above or v > above)
        releases = map(self.at, reversed(versions))
        return next((release for release in releases if not release.is_withdrawn), None)
