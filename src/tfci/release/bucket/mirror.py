"""The latest folder, which mirrors one version's folder."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from packaging.version import Version

from tfci.errors import TransferError
from tfci.release import rules
from tfci.release.bucket.checksums import Checksum
from tfci.release.bucket.folders import Folder, version_named
from tfci.release.bucket.releases import Release, Releases
from tfci.release.bucket.storage import Changed, Listing, Slot, Storage, Stored
from tfci.release.parallel import each
from tfci.release.progress import Say
from tfci.release.targets import dist_named
from tfci.sizes import human

_ROUNDS = 6


def checksums(listing: Listing) -> dict[str, Checksum]:
    return {name: file.checksum for name, file in listing.items()}


def slots_to_fill(wanted: Mapping[str, Checksum], folder: Folder, present: Listing) -> list[Slot]:
    have = checksums(present)
    return [present.get(n) or Slot(folder, n) for n in sorted(wanted) if have.get(n) != wanted[n]]


def stale(wanted: Iterable[str], present: Listing) -> list[Stored]:
    return [present[name] for name in sorted(present.keys() - wanted)]


def other_releases(files: Iterable[Stored]) -> list[str]:
    """Return the subfolders named like a version that hold any of these files."""
    return sorted({part for f in files for part in f.name.split("/")[:-1] if version_named(part)})


class Mirror:
    """Keeps the latest folder equal to the folder of the newest version that it holds.

    A version of None stands for no release at all, and empties the folder.
    """

    def __init__(self, storage: Storage, releases: Releases, latest: Folder, say: Say) -> None:
        self._storage, self._releases, self._latest, self._say = storage, releases, latest, say
        self.has_written = False

    def fill(self, version: Version) -> None:
        """Copy the version's files and delete nothing. `settle` deals with any concurrent run."""
        present = self._storage.files(self._latest)
        if not self._releases.newest_in(present, version):
            with suppress(Changed):
                self._copy(self._files_of(self._releases.at(version)), present)

    def settle(self, version: Version | None) -> Version | None:
        """Copy and delete until nothing differs. Return the version that the folder then has."""
        for _ in range(_ROUNDS):
            present = self._storage.files(self._latest)
            newer = self._releases.newest_in(present, version)
            # After a newer release has taken the folder, this run only repairs its own writes.
            if newer and not self.has_written:
                return newer.version
            release = newer or (self._releases.at(version) if version else None)
            sources = self._files_of(release) if release else {}
            if checksums(sources) == checksums(present):
                return release.version if release else None
            with suppress(Changed):
                self._copy(sources, present)
                self._delete(stale(sources, present))
        raise Changed(str(self._latest))

    def _files_of(self, release: Release) -> Listing:
        if release.is_withdrawn:
            raise TransferError(
                f"{release.version} was withdrawn during this run.",
                f"Run `tfci release withdraw {release.version}` again, to restore {self._latest}.",
            )
        if not release.listing:
            raise TransferError(
                f"{self._latest} should mirror {release.folder}, which is empty.",
                f"Run the upload of {release.version} again.",
            )
        return release.listing

    def _copy(self, sources: Listing, present: Listing) -> None:
        def copy(slot: Slot) -> None:
            self.has_written = True
            self._storage.copy(sources[slot.name], slot)
            self._say(f"copied {slot.uri} ({human(sources[slot.name].checksum.size)})")

        slots = slots_to_fill(checksums(sources), self._latest, present)
        # Wheels go first, as their names tell a concurrent run which version is arriving.
        each(copy, [slot for slot in slots if dist_named(slot.name)])
        each(copy, [slot for slot in slots if not dist_named(slot.name)])

    def _delete(self, files: Sequence[Stored]) -> None:
        if releases := other_releases(files):
            cause = f"{self._latest}{releases[0]} looks like a release."
            raise TransferError(cause, rules.UNSAFE_DELETE.fix)

        def delete(file: Stored) -> None:
            self.has_written = True
            self._storage.delete(file)
            self._say(f"deleted {file.uri}")

        each(delete, files)
