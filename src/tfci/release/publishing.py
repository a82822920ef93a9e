"""The stages that follow the gate, each as what it will write and a function that writes it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from tfci.errors import TransferError
from tfci.release.bucket import copying
from tfci.release.bucket.folders import Folder
from tfci.release.gate.review import Review
from tfci.release.gate.survey import BucketSurvey, IndexSurvey
from tfci.release.index.uploading import read_back, twine_arguments, upload_wheels, waves
from tfci.release.progress import Say
from tfci.release.steps import Copy, Delete, ReadBack, ReleaseStage, Upload


@dataclass(frozen=True)
class Action:
    stage: ReleaseStage
    perform: Callable[[], object]


class Publication:
    """A reviewed release. Making one, and listing its actions, writes nothing."""

    def __init__(self, review: Review, say: Say) -> None:
        assert review.storage and review.contents.version
        self._review, self._say = review, say
        self._storage, self._contents = review.storage, review.contents
        self.version = review.contents.version
        self._copier = copying.Copier(self._storage, self._contents.local, say)
        self._staged = copying.checksums(self._contents.staged)
        self.latest = review.destinations.latest
        """The folder that mirrors this version. None if there is none, or it has a newer one."""
        newest = copying.newest_in(review.bucket.in_latest if review.bucket else {}, self.version)
        if newest > self.version:
            say(f"{self.latest} is left alone: it holds the newer {newest}")
            self.latest = None

    def actions(self) -> Iterator[Action]:
        bucket, final = self._review.bucket, self._review.destinations.final
        pruning = []
        if bucket and final:
            yield self._to_version_folder(bucket)
            if self.latest:
                filling, *pruning = self._to_latest(bucket, final, self.latest)
                yield filling
        for role, survey in self._review.indexes.items():
            yield self._to_index(role, survey)
        checks = tuple(ReadBack(destination=history.place) for history in self._review.histories)
        yield Action(ReleaseStage("read-back", checks), self._read_back)
        yield from pruning

    def _to_version_folder(self, bucket: BucketSurvey) -> Action:
        staged = self._contents.staged
        slots = copying.slots_to_fill(self._staged, bucket.folder, bucket.published)
        steps = (Copy.into(s, staged[s.name].folder, self._staged[s.name]) for s in slots)

        def perform() -> None:
            self._copier.fill_in_order(staged, slots)

        return Action(ReleaseStage("version", tuple(steps)), perform)

    def _to_latest(self, bucket: BucketSurvey, final: Folder, latest: Folder) -> list[Action]:
        mirror = copying.Mirror(self._storage, self._copier, final, latest, self._say)
        wanted = copying.checksums(bucket.published) | self._staged
        slots = copying.slots_to_fill(wanted, latest, bucket.in_latest)
        copies = (Copy.into(slot, bucket.folder, wanted[slot.name]) for slot in slots)
        deletes = (Delete(destination=file.uri) for file in copying.stale(wanted, bucket.in_latest))

        def update(*, prune: bool) -> None:
            if self.latest and not mirror.update(self.version, prune=prune):
                self._say(f"{latest} has gone on to a newer version")
                self.latest = None

        return [
            Action(ReleaseStage("latest", tuple(copies)), partial(update, prune=False)),
            Action(ReleaseStage("prune", tuple(deletes)), partial(update, prune=True)),
        ]

    def _to_index(self, role: str, survey: IndexSurvey) -> Action:
        index = survey.index
        ordered = waves(survey.lacking(self._contents.wheels))
        if ordered and not self._review.bucket:
            # With no version's folder to part two rival runs, the first wheel must do it.
            ordered[:1] = [ordered[0][:1], ordered[0][1:]]
        steps: list[Upload] = [
            Upload(
                source=self._contents.staged[wheel.name.file].uri,
                destination=index.twine.url,
                size=wheel.file.checksum.size,
                argv=twine_arguments(index.twine, wheel.name.file),
            )
            for wave in ordered
            for wheel in wave
        ]
        return Action(
            ReleaseStage(role, tuple(steps)), partial(upload_wheels, index, ordered, self._say)
        )

    def _read_back(self) -> None:
        if bucket := self._review.bucket:
            found = self._storage.files(bucket.folder)
            if wrong := copying.slots_to_fill(self._staged, bucket.folder, found):
                raise TransferError(
                    "\n".join(f"{slot.uri} does not hold the staged bytes." for slot in wrong),
                    "Find the other job that writes there, let it end, and run again.",
                )
        for survey in self._review.indexes.values():
            read_back(survey.index, self._contents.wheels, self._say)
        for history in self._review.histories:
            self._say(f"{history.place} has the staged bytes")
