"""What the destinations hold before the release."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from packaging.version import Version
from pypi_simple import DistributionPackage, ProjectPage

from tfci.release.bucket.folders import Folder, folder_name, version_named
from tfci.release.bucket.storage import Listing, Storage
from tfci.release.contents import Wheel
from tfci.release.index.reading import Index
from tfci.release.parallel import each
from tfci.release.targets import WheelName, wheels_among


@dataclass(frozen=True)
class History:
    """One destination's wheels of this version, and of the release before it."""

    place: str
    current: list[WheelName]
    previous: list[WheelName]


@dataclass(frozen=True)
class BucketSurvey:
    folder: Folder
    """The version's."""
    published: Listing
    in_latest: Listing
    history: History


@dataclass(frozen=True)
class IndexSurvey:
    index: Index
    pages: dict[str, ProjectPage]
    published: dict[str, DistributionPackage]
    hashes: dict[str, str]
    """The index's sha256 for each staged name that it has."""
    history: History

    def lacking(self, wheels: Sequence[Wheel]) -> list[Wheel]:
        return [wheel for wheel in wheels if wheel.name.file not in self.hashes]


def survey_bucket(
    storage: Storage, final: Folder, latest: Folder | None, version: Version
) -> BucketSurvey:
    folder = final / folder_name(version)
    # Latest is listed first, so that a file that reaches both meanwhile cannot look stale.
    in_latest = storage.files(latest) if latest else {}
    published = storage.files(folder)
    siblings = ((version_named(name), name) for name in storage.subfolders(final))
    earlier = [(other, name) for other, name in siblings if other and other < version]
    previous = storage.files(final / max(earlier)[1]) if earlier else {}
    current = [wheel for wheel in wheels_among(published) if wheel.version == version]
    history = History(str(folder), current, wheels_among(previous))
    return BucketSurvey(folder, published, in_latest, history)


def survey_index(
    index: Index, projects: Collection[str], version: Version, wheels: Sequence[Wheel]
) -> IndexSurvey:
    place = index.simple_url
    pages = dict(zip(projects, each(index.page, projects), strict=True))
    published = {package.filename: package for page in pages.values() for package in page.packages}
    shared = [wheel.name.file for wheel in wheels if wheel.name.file in published]
    hashes = dict(zip(shared, each(index.sha256, map(published.__getitem__, shared)), strict=True))
    usable = wheels_among(name for name, package in published.items() if not package.is_yanked)
    staged = {wheel.name.project for wheel in wheels}
    current = [wheel for wheel in usable if wheel.version == version]
    history = History(place, current, list(_previous(usable, staged, version)))
    return IndexSurvey(index, pages, published, hashes, history)


def _previous(
    wheels: Sequence[WheelName], projects: Collection[str], version: Version
) -> Iterator[WheelName]:
    for project in sorted(projects):
        earlier = [w for w in wheels if w.project == project and w.version < version]
        newest = max((wheel.version for wheel in earlier), default=None)
        yield from (wheel for wheel in earlier if wheel.version == newest)
