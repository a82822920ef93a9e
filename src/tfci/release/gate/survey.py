"""What the destinations hold before the release."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.version import Version
from pypi_simple import DistributionPackage, ProjectPage

from tfci.release.bucket.folders import Folder
from tfci.release.bucket.releases import Release, Releases
from tfci.release.bucket.storage import Listing, Storage
from tfci.release.contents import Dist
from tfci.release.index.reading import Index
from tfci.release.manifest import Manifest
from tfci.release.parallel import each
from tfci.release.targets import dists_among, wheels_among


@dataclass(frozen=True)
class Baseline:
    """An earlier release that this one is compared with."""

    version: Version
    names: list[str]
    manifest: Manifest | None = None
    download: Callable[[str, Path], object] | None = None
    """Fetches one of its files to a path. None if only its manifest is at hand."""

    def summary_of(self, name: str) -> dict[str, Any] | None:
        file = self.manifest.by_name.get(name) if self.manifest else None
        return file.summary if file and isinstance(file.summary, dict) else None


@dataclass(frozen=True)
class BucketSurvey:
    releases: Releases
    release: Release
    """This version's folder."""
    in_latest: Listing
    newer: Version | None
    """The later version that the latest folder holds, if any."""
    baselines: list[Baseline]

    @property
    def place(self) -> str:
        return str(self.release.folder)

    @property
    def current(self) -> list[str]:
        strays = {
            w.file for w in wheels_among(self.release.files) if w.version != self.release.version
        }
        return [name for name in self.release.files if name not in strays]


@dataclass(frozen=True)
class IndexSurvey:
    index: Index
    pages: dict[str, ProjectPage]
    published: dict[str, DistributionPackage]
    hashes: dict[str, str]
    """The index's sha256 for each staged name that it has."""
    current: list[str]
    """The files of the versions that are being released."""
    baselines: list[Baseline]

    @property
    def place(self) -> str:
        return self.index.simple_url

    def project_of(self, file: str) -> str | None:
        return next(
            (p for p, page in self.pages.items() if self.published.get(file) in page.packages), None
        )

    def lacking(self, dists: Sequence[Dist]) -> list[Dist]:
        return [dist for dist in dists if dist.name.file not in self.hashes]


def survey_bucket(
    storage: Storage, final: Folder, latest: Folder | None, version: Version
) -> BucketSurvey:
    # Latest is listed first, so that a file that reaches both meanwhile cannot look stale.
    in_latest = storage.files(latest) if latest else {}
    releases = Releases(storage, final)
    release, newer = releases.at(version), releases.newest_in(in_latest, version)
    _ = release.manifest  # Read it now, so that a failure counts against this destination.
    previous = next(releases.standing(version), None)
    needs_final = previous and previous.version.is_prerelease
    last_final = next(releases.standing(version, final=True), None) if needs_final else None
    baselines = [
        Baseline(earlier.version, list(earlier.files), earlier.manifest, earlier.download)
        for earlier in (previous, last_final)
        if earlier
    ]
    return BucketSurvey(releases, release, in_latest, newer.version if newer else None, baselines)


def survey_index(
    index: Index, versions: Mapping[str, Version], staged: Collection[str]
) -> IndexSurvey:
    """Read the page of each project in `versions`. `staged` names the files to publish."""
    pages = dict(zip(versions, each(index.page, versions), strict=True))
    published = {package.filename: package for page in pages.values() for package in page.packages}
    shared = [name for name in staged if name in published]
    hashes = dict(zip(shared, each(index.sha256, map(published.__getitem__, shared)), strict=True))
    usable = dists_among(name for name, package in published.items() if not package.is_yanked)
    current = [dist.file for dist in usable if dist.version == versions.get(dist.project)]

    def download(name: str, path: Path) -> None:
        index.download(published[name].url, path)

    baselines = []
    for project in sorted({dist.project for dist in dists_among(staged)} & versions.keys()):
        earlier = [d for d in usable if d.project == project and d.version < versions[project]]
        for version in _previous_and_last_final(dist.version for dist in earlier):
            names = [dist.file for dist in earlier if dist.version == version]
            baselines.append(Baseline(version, names, download=download))
    return IndexSurvey(index, pages, published, hashes, current, baselines)


def _previous_and_last_final(versions: Iterable[Version]) -> list[Version]:
    newest_first = sorted(set(versions), reverse=True)
    finals = [version for version in newest_first if not version.is_prerelease]
    return list(dict.fromkeys([*newest_first[:1], *finals[:1]]))


def baselines_of(manifest: Manifest) -> Iterator[Baseline]:
    """Yield one for each version in a manifest that the user gave."""
    names = list(manifest.by_name)
    if manifest.version:
        yield Baseline(Version(manifest.version), names, manifest)
        return
    dists = dists_among(names)
    for version in sorted({dist.version for dist in dists}):
        yield Baseline(version, [d.file for d in dists if d.version == version], manifest)
