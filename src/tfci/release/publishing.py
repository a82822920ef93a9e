"""The stages that follow the gate, each as what it will write and a function that writes it."""

from collections.abc import Iterator
from functools import partial

from tfci.masking import mask_message
from tfci.release.bucket_writer import BucketWriter
from tfci.release.gate.review import Review
from tfci.release.gate.survey import IndexSurvey
from tfci.release.index.uploading import Uploader, read_back, waves
from tfci.release.manifest import Manifest
from tfci.release.progress import Say
from tfci.release.steps import Action, LatestState, ReadBack, ReleaseStage, Tally, Upload


class Publication:
    """A reviewed release. Making one, and listing its actions, writes nothing."""

    def __init__(self, review: Review, say: Say) -> None:
        self._review, self._contents, self._say = review, review.contents, say
        self._manifest = _manifest_of(review)
        self.tallies: list[Tally] = []
        self._bucket = review.bucket and BucketWriter(review, review.bucket, self._manifest, say)
        self.actions = list(self._plan())

    def _plan(self) -> Iterator[Action]:
        if self._bucket:
            self.tallies.append(self._bucket.tally)
            yield self._bucket.to_version_folder()
        for role, survey in self._review.indexes.items():
            yield self._to_index(role, survey)
        checks = tuple(ReadBack(destination=survey.place) for survey in self._review.surveys)
        yield Action(ReleaseStage("read-back", checks), self._read_back)
        if self._bucket:
            yield self._bucket.finish()
            yield from self._bucket.to_latest()

    def latest_state(self, *, planned: bool) -> LatestState | None:
        """Say what has become of the latest folder, or with `planned` what would."""
        return self._bucket.latest_state(planned=planned) if self._bucket else None

    def local_manifest(self) -> Manifest:
        """Return the manifest with the addresses that the bucket's copy leaves out."""
        manifest, places = self._manifest.model_copy(deep=True), self._review.destinations
        manifest.staging = str(places.staging) if places.staging else None
        folders = [self._review.bucket.place] if self._review.bucket else []
        if self.latest_state(planned=False) in ("moved", "already there"):
            folders.append(str(places.latest))
        projects = {dist.name.file: dist.name.project for dist in self._contents.dists}
        for file in manifest.files:
            file.destinations = [folder + file.name for folder in folders]
            for survey in self._review.indexes.values():
                if project := projects.get(file.name) or survey.project_of(file.name):
                    file.destinations.append(f"{survey.place}{project}/")
        return manifest

    def _to_index(self, role: str, survey: IndexSurvey) -> Action:
        dists, lacking = self._contents.dists, survey.lacking(self._contents.dists)
        self.tallies.append(tally := Tally(survey.place, len(dists), len(dists) - len(lacking)))
        ordered = waves(lacking)
        if ordered and not self._bucket:
            # Upload one file alone first, so that two concurrent releases conflict on it
            # before either sends more. With a bucket, they conflict on the manifest.
            ordered[:1] = [ordered[0][:1], ordered[0][1:]]
        uploader = Uploader(survey.index, self._contents, tally.sent, self._say)
        steps = tuple(
            Upload(
                source=self._contents.files[dist.name.file].address,
                destination=survey.index.twine.url,
                size=dist.file.checksum.size,
                argv=uploader.arguments([dist], lambda path: path.name),
            )
            for wave in ordered
            for dist in wave
        )
        return Action(ReleaseStage(role, steps), partial(uploader.upload, ordered))

    def _read_back(self) -> None:
        if self._bucket:
            self._bucket.read_back()
        for survey in self._review.indexes.values():
            read_back(survey.index, self._contents.dists, self._say)
        for tally in self.tallies:
            self._say(f"{tally.place} has the checked bytes")


def _manifest_of(review: Review) -> Manifest:
    waivers = {
        mask_message(f"{f.id}:{f.subject}") for f in review.findings if f.severity == "waived"
    }
    waivers.update(review.earlier.all_waivers if review.earlier else ())
    return Manifest(
        version=str(review.selection.version or "") or None,
        commit=review.commit,
        waived=sorted({waiver.partition(":")[0] for waiver in waivers}),
        waivers=sorted(waivers),
        files=review.files,
    )
