"""The stages that write a release to its version's folder, and then to the latest folder."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from tfci.errors import TransferError
from tfci.release import rules
from tfci.release.bucket.checksums import Checksum
from tfci.release.bucket.folders import Folder
from tfci.release.bucket.mirror import Mirror, checksums, slots_to_fill, stale
from tfci.release.bucket.storage import Denied, Listing, Slot, Storage
from tfci.release.gate.review import Review
from tfci.release.gate.survey import BucketSurvey
from tfci.release.manifest import CHECKSUMS, MANIFEST, Manifest
from tfci.release.parallel import each
from tfci.release.progress import Say
from tfci.release.steps import (
    Action,
    Copy,
    Delete,
    LatestState,
    ReleaseStage,
    Tally,
    Write,
)
from tfci.sizes import human


class BucketWriter:
    def __init__(self, review: Review, bucket: BucketSurvey, manifest: Manifest, say: Say) -> None:
        assert review.storage
        self._storage: Storage = review.storage
        self._files, self._bucket, self._say = review.contents.files, bucket, say
        self._folder, self._version = bucket.release.folder, bucket.release.version
        self._listing: Listing = bucket.release.listing
        self._documents = {MANIFEST: manifest.for_bucket(), CHECKSUMS: manifest.sha256sums()}
        self._wanted = {name: file.local.checksum for name, file in self._files.items()}
        self._wanted |= {name: Checksum.of(content) for name, content in self._documents.items()}
        self._copies = self._lacking(*self._files)
        self.tally = Tally(bucket.place, len(self._files), len(self._files) - len(self._copies))
        self._latest: Folder | None = review.destinations.latest
        self._mirror = self._latest and Mirror(self._storage, bucket.releases, self._latest, say)
        self._in_latest = bucket.newer
        """The version that the latest folder is known to have settled on."""

    def _lacking(self, *names: str) -> list[Slot]:
        return slots_to_fill({n: self._wanted[n] for n in names}, self._folder, self._listing)

    def to_version_folder(self) -> Action:
        writes = [Write(destination=slot.uri) for slot in self._lacking(MANIFEST)]
        copies = [
            Copy.into(slot, self._files[slot.name].address, self._wanted[slot.name])
            for slot in self._copies
        ]

        def perform() -> None:
            # Of two concurrent runs, only one can write the manifest. The other stops here.
            self._write(MANIFEST)
            each(self._copy, self._copies)

        return Action(ReleaseStage("version", [*writes, *copies]), perform)

    def read_back(self) -> None:
        release = self._bucket.releases.at(self._version)
        self._listing = release.listing
        if release.is_withdrawn:
            raise TransferError(
                f"{self._version} was withdrawn during this run.", rules.WITHDRAWN.fix
            )
        if wrong := [slot.name for slot in self._lacking(MANIFEST, *self._files)]:
            raise TransferError(
                f"{self._folder} has other bytes than this run wrote: {', '.join(wrong)}.",
                "Find the other job that writes there, let it end, and run again.",
            )

    def finish(self) -> Action:
        writes = [Write(destination=slot.uri) for slot in self._lacking(CHECKSUMS)]
        return Action(ReleaseStage("checksums", writes), partial(self._write, CHECKSUMS))

    def to_latest(self) -> Iterator[Action]:
        if not (self._latest and (mirror := self._mirror)) or self._bucket.newer:
            return
        wanted, present = self._whole_folder(), self._bucket.in_latest
        slots = slots_to_fill(wanted, self._latest, present)
        copies = [Copy.into(s, f"{self._folder}{s.name}", wanted[s.name]) for s in slots]
        deletes = [Delete(destination=file.uri) for file in stale(wanted, present)]

        def settle() -> None:
            self._in_latest = mirror.settle(self._version)

        yield Action(ReleaseStage("latest", copies), partial(mirror.fill, self._version))
        yield Action(ReleaseStage("prune", deletes), settle)

    def latest_state(self, *, planned: bool) -> LatestState | None:
        if not self._mirror:
            return None
        if self._in_latest and self._in_latest > self._version:
            return "holds a newer one"
        if not (planned or self._in_latest):
            return "partly moved" if self._mirror.has_written else "not moved"
        was_there = checksums(self._bucket.in_latest) == self._whole_folder()
        return "already there" if was_there else "moved"

    def _whole_folder(self) -> dict[str, Checksum]:
        return checksums(self._bucket.release.listing) | self._wanted

    def _write(self, name: str) -> None:
        for slot in self._lacking(name):
            self._storage.write(self._documents[name], slot)
            self._say(f"wrote {slot.uri}")

    def _copy(self, slot: Slot) -> None:
        """Copy inside GCS if this identity may read staging, and else upload the gate's copy."""
        file, verb = self._files[slot.name], "uploaded"
        if file.stored:
            with suppress(Denied):
                self._storage.copy(file.stored, slot)
                verb = "copied"
        if verb == "uploaded":
            self._storage.upload(file.local, slot)
        self.tally.sent.append(slot.name)
        self._say(f"{verb} {slot.uri} ({human(file.local.checksum.size)})")
