"""Copying a release into the bucket: the version's folder, and the latest folder's mirror of it."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from packaging.version import Version

from tfci.errors import TransferError
from tfci.release import rules
from tfci.release.bucket.checksums import Checksum, LocalFile
from tfci.release.bucket.folders import Folder, folder_name, version_named
from tfci.release.bucket.storage import Changed, Denied, Listing, Slot, Storage, Stored
from tfci.release.parallel import Turn, each, each_in_turn
from tfci.release.progress import Say
from tfci.release.targets import wheel_named, wheels_among
from tfci.sizes import human

_MIRROR_ROUNDS = 6


def checksums(listing: Listing) -> dict[str, Checksum]:
    return {name: file.checksum for name, file in listing.items()}


def slots_to_fill(wanted: Mapping[str, Checksum], folder: Folder, present: Listing) -> list[Slot]:
    """Wheels come first, as their names tell a rival run which version a folder is getting."""
    names = sorted(wanted, key=lambda name: (wheel_named(name) is None, name))
    have = checksums(present)
    return [present.get(n) or Slot(folder, n) for n in names if have.get(n) != wanted[n]]


def stale(wanted: Iterable[str], present: Listing) -> list[Stored]:
    return [present[name] for name in sorted(present.keys() - wanted)]


def other_releases(files: Iterable[Stored]) -> list[str]:
    """The subfolders named like a version that hold any of these files."""
    return sorted({part for f in files for part in f.name.split("/")[:-1] if version_named(part)})


def newest_in(listing: Listing, version: Version) -> Version:
    return max([version, *(wheel.version for wheel in wheels_among(listing))])


class Copier:
    """Copies inside GCS where the identity may, and otherwise uploads the gate's downloads."""

    def __init__(self, storage: Storage, local: Mapping[str, LocalFile], say: Say) -> None:
        self._storage = storage
        self._local = local
        self._unreadable: set[Folder] = set()
        self._say = say

    def copy(self, source: Stored, slot: Slot, turn: Turn = lambda: None) -> None:
        local = self._local.get(source.name)
        if local and local.checksum != source.checksum:
            local = None
        if not (local and source.folder in self._unreadable):
            turn()
            try:
                self._storage.copy(source, slot)
            except Denied:
                if not local:
                    raise
                self._unreadable.add(source.folder)
            else:
                self._say(f"copied {slot.uri} ({human(source.checksum.size)})")
                return
        self._storage.upload(local, slot, turn)
        self._say(f"uploaded {slot.uri} ({human(source.checksum.size)})")

    def fill_in_order(self, sources: Listing, slots: Sequence[Slot]) -> None:
        """Write in one fixed order, so that the first file on which two runs differ stops one."""
        # The first goes alone, to learn whether the others have to be uploaded.
        for batch in (slots[:1], slots[1:]):
            each_in_turn(lambda slot, turn: self.copy(sources[slot.name], slot, turn), batch)


class Mirror:
    """Keeps the latest folder equal to the folder of the newest version that it holds."""

    def __init__(
        self, storage: Storage, copier: Copier, final: Folder, latest: Folder, say: Say
    ) -> None:
        self._storage, self._copier, self._say = storage, copier, say
        self._final, self._latest = final, latest
        self._has_written = False

    def update(self, version: Version, *, prune: bool) -> bool:
        """Compare and mend until nothing differs. Say whether the folder mirrors `version`."""
        for _ in range(_MIRROR_ROUNDS):
            present = self._storage.files(self._latest)
            newest = newest_in(present, version)
            # A run that a newer one has overtaken stays only to undo its own writes.
            overtaken = newest > version
            if overtaken and not self._has_written:
                return False
            sources = self._sources(newest)
            slots = slots_to_fill(checksums(sources), self._latest, present)
            doomed = stale(sources, present) if prune or overtaken else []
            if not (slots or doomed):
                return not overtaken
            self._has_written = True
            with suppress(Changed):
                self._fill(sources, slots)
                self._delete(doomed)
        raise Changed(str(self._latest))

    def _sources(self, version: Version) -> Listing:
        folder = self._final / folder_name(version)
        if sources := self._storage.files(folder):
            return sources
        raise TransferError(
            f"{self._latest} should mirror {folder}, which is empty.",
            f"Run the upload of {version} again.",
        )

    def _fill(self, sources: Listing, slots: Sequence[Slot]) -> None:
        for wheels in (True, False):
            batch = [slot for slot in slots if bool(wheel_named(slot.name)) == wheels]
            each(lambda slot: self._copier.copy(sources[slot.name], slot), batch)

    def _delete(self, files: Sequence[Stored]) -> None:
        if releases := other_releases(files):
            cause = f"{self._latest}{releases[0]} has appeared, and looks like a release."
            raise TransferError(cause, rules.UNSAFE_DELETE.fix)

        def delete(file: Stored) -> None:
            self._storage.delete(file)
            self._say(f"deleted {file.uri}")

        each(delete, files)
