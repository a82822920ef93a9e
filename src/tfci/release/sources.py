"""Where a release's files come from: the staging folder, or this machine."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tfci.errors import UsageError
from tfci.evidence import Evidence
from tfci.release.bucket.checksums import LocalFile
from tfci.release.bucket.folders import Folder
from tfci.release.bucket.storage import Storage, Stored
from tfci.release.receipts import Receipts, masked, receipt_named


@dataclass(frozen=True)
class Fetched:
    address: str
    local: LocalFile
    """The gate's own copy."""
    evidence: Evidence
    stored: Stored | None = None
    """The staged object, if there is one."""


class Source(Protocol):
    place: str
    sizes: dict[str, int]
    """Of each file, by its name in the release."""

    def fetch(self, name: str, path: Path) -> Fetched: ...


class StagingFolder:
    def __init__(self, storage: Storage, folder: Folder) -> None:
        self._storage, self._listing = storage, storage.files(folder)
        self._receipts = Receipts(storage, self._listing)
        self.place = str(folder)
        self.sizes = {n: f.checksum.size for n, f in self._listing.items() if not receipt_named(n)}

    def fetch(self, name: str, path: Path) -> Fetched:
        stored = self._listing[name]
        local = self._storage.download(stored, path)
        evidence = self._receipts.evidence(name, local.sha256) or Evidence()
        return Fetched(stored.uri, local, evidence, stored)


class LocalFiles:
    def __init__(self, given: Sequence[Path], evidence: Mapping[str, Evidence]) -> None:
        """Take files, and all that is not hidden in folders. `evidence` is by sha256."""
        self._evidence = evidence
        self._paths: dict[str, Path] = {}
        for name, path in (pair for one in given for pair in _files_at(one)):
            if not self._paths.setdefault(name, path).samefile(path):
                raise UsageError(
                    f"{self._paths[name]} and {path} would both be published as {name}.",
                    "Name only one of them.",
                )
        self.place = str(given[0]) + f" and {len(given) - 1} more" * (len(given) > 1)
        self.sizes = {name: path.stat().st_size for name, path in self._paths.items()}

    def fetch(self, name: str, path: Path) -> Fetched:
        # With a copy, a build that rewrites the file cannot change what the gate has checked.
        local = LocalFile.read(Path(shutil.copyfile(self._paths[name], path)))
        evidence = masked(self._evidence.get(local.sha256, Evidence()))
        return Fetched(str(self._paths[name]), local, evidence)


def _files_at(path: Path) -> Iterator[tuple[str, Path]]:
    if not path.is_dir():
        yield path.name, path
        return
    for file in sorted(path.rglob("*")):
        name = file.relative_to(path).as_posix()
        if file.is_file() and "/." not in f"/{name}":
            yield name, file
