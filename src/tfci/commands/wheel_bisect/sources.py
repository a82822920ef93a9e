"""Where a project's published wheels are: on pip's indexes, or in a release bucket."""

import os
import re
import threading
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote

from packaging.utils import canonicalize_name
from packaging.version import Version

from tfci.commands.wheel_bisect.cache import cached
from tfci.errors import InstallError, TransferError, UsageError
from tfci.python_versions import parse_python
from tfci.release.progress import Say
from tfci.release.targets import DistName, dist_named, wheels_among
from tfci.wheels.install.failures import last_lines
from tfci.wheels.install.pip import Pip, unfetched_page
from tfci.wheels.interpreter import Python

_WHEEL_LINK = re.compile(
    r"(?m)^\s*(Found|Skipping) link.*?((?:https?|file)://\S*?/([^/\s]+\.whl)\S*)"
)


class NoWheel(InstallError):
    def __init__(self) -> None:
        super().__init__("it has no wheel for this Python and machine")


class Source(Protocol):
    place: str
    versions: list[Version]
    """Oldest first, with those that have no wheel for this machine."""

    def fetch(self, version: Version, cancel: threading.Event) -> Path:
        """Return this machine's wheel. Raise InstallError or TransferError if there is none."""
        ...

    def commit(self, version: Version) -> str | None:
        """Return the commit that the release's own record gives."""
        ...


class Indexes:
    place = "pip's indexes"

    def __init__(self, project: str, pip: Pip) -> None:
        self._project, self._pip = project, pip
        self._links: dict[Version, list[str]] = {}
        """For each version, the links that pip would choose from."""
        log = pip.search_log(project)
        for verdict, link, name in _WHEEL_LINK.findall(log):
            wheel = dist_named(unquote(name))
            if wheel and wheel.project == canonicalize_name(project):
                self._links.setdefault(wheel.version, []).extend([link] * (verdict == "Found"))
        self.versions = sorted(self._links)
        if not self.versions and (failure := unfetched_page(log)):
            raise TransferError(failure, "Check the network, and pip's index and login.")

    def fetch(self, version: Version, cancel: threading.Event) -> Path:
        def download(folder: Path) -> None:
            done = self._pip.download_alone(f"{self._project}==={version}", folder, cancel)
            if done.code:
                raise InstallError(f"pip cannot download it:\n{last_lines(done.plain_output)}")

        if not self._links[version]:
            raise NoWheel
        return cached("\n".join(sorted(map(_identity, self._links[version]))), download)

    def commit(self, version: Version) -> None:
        return None


def _identity(link: str) -> str:
    """Add a local file's time to its link. An index's link has a hash, or never changes bytes."""
    path = unquote(link.removeprefix("file://").partition("#")[0])
    return f"{link} {Path(path).stat().st_mtime_ns}" if os.path.isfile(path) else link  # noqa: PTH113


class Bucket:
    def __init__(self, project: str, uri: str, python: Python, say: Say) -> None:
        # Google's libraries are slow to import, and most bisections do not need them.
        from tfci.release.bucket.credentials import reader_credentials
        from tfci.release.bucket.folders import Folder
        from tfci.release.bucket.releases import Releases
        from tfci.release.bucket.storage import Storage

        try:
            folder = Folder.parse(uri)
        except ValueError as error:
            fix = "Name the folder that holds one folder for each version."
            raise UsageError(f"--bucket: {error}.", fix) from None
        self.place, self._project = str(folder), canonicalize_name(project)
        self._releases = Releases(Storage(reader_credentials(), say), folder)
        self.versions = self._releases.versions()
        self._ranks = {tag: rank for rank, tag in enumerate(parse_python(python.series).tags())}

    def fetch(self, version: Version, cancel: threading.Event) -> Path:
        release = self._releases.at(version)
        if not (wheel := self._best(wheels_among(release.files))):
            raise NoWheel
        stored = release.listing[wheel.file]
        key = f"{stored.uri} {stored.checksum}"
        return cached(key, lambda folder: release.download(wheel.file, folder / wheel.file))

    def commit(self, version: Version) -> str | None:
        release = self._releases.at(version)
        wheel, manifest = self._best(wheels_among(release.files)), release.manifest
        file = manifest.by_name.get(wheel.file) if manifest and wheel else None
        return file.commit if file else None

    def _best(self, wheels: list[DistName]) -> DistName | None:
        own = (wheel for wheel in wheels if wheel.project == self._project)
        ranked = {self._ranks[t]: wheel for wheel in own for t in wheel.tags if t in self._ranks}
        return ranked[min(ranked)] if ranked else None
