"""Taking a release back: marking its folder, and pointing the latest folder at another."""

from collections.abc import Collection
from dataclasses import dataclass

from tfci.errors import TransferError
from tfci.plan import BaseStep
from tfci.release.bucket.folders import Folder
from tfci.release.bucket.mirror import Mirror, checksums, slots_to_fill, stale
from tfci.release.bucket.releases import Release, Releases
from tfci.release.bucket.storage import Slot, Storage
from tfci.release.index.reading import Index, is_yanked
from tfci.release.manifest import WITHDRAWN
from tfci.release.progress import Say
from tfci.release.steps import Copy, Delete, Write
from tfci.release.targets import versions_among, wheels_among


@dataclass
class Withdrawal:
    storage: Storage
    releases: Releases
    release: Release
    latest: Folder | None
    indexes: Collection[Index]
    say: Say

    def plan(self) -> tuple[Release | None, list[BaseStep]]:
        """Return the release that the latest folder should mirror, if any, and the writes."""
        steps: list[BaseStep] = []
        if not self.release.is_withdrawn:
            steps.append(Write(destination=f"{self.release.folder}{WITHDRAWN}"))
        if not self.latest:
            return None, steps
        present = self.storage.files(self.latest)
        # If the folder has gone on to another release, or a killed run got that far, it stays.
        is_in_latest = self.release.version in versions_among(present)
        successor = None if is_in_latest else self.releases.newest_in(present)
        successor = successor or next(filter(self._may_succeed, self.releases.standing()), None)
        sources = successor.listing if successor else {}
        for slot in slots_to_fill(checksums(sources), self.latest, present):
            steps.append(Copy.into(slot, sources[slot.name].uri, sources[slot.name].checksum))
        return successor, steps + [Delete(destination=f.uri) for f in stale(sources, present)]

    def perform(self, successor: Release | None, reason: str) -> None:
        # The mark goes first, so that no upload can bring the version back meanwhile.
        if not self.release.is_withdrawn:
            slot = Slot(self.release.folder, WITHDRAWN)
            self.storage.write(f"{reason}\n".encode(errors="replace"), slot)
            self.say(f"wrote {slot.uri}")
        if self.latest:
            mirror = Mirror(self.storage, self.releases, self.latest, self.say)
            mirror.settle(successor.version if successor else None)

    def _may_succeed(self, candidate: Release) -> bool:
        if candidate.version == self.release.version:
            return False
        projects = {wheel.project for wheel in wheels_among(candidate.files)}
        for index in self.indexes:
            try:
                if any(is_yanked(index.page(project), candidate.version) for project in projects):
                    return False
            except TransferError as error:  # An index that is down must not stop a withdrawal.
                self.say(f"warning: could not see whether {candidate.version} is yanked: {error}")
        return True
