"""A release's manifest: every file of the version, its evidence, and what was waived.

It holds no time, so a second run writes the same bytes.
"""

from pathlib import Path
from typing import Annotated

from packaging.version import Version
from pydantic import AfterValidator, BaseModel, Field, JsonValue

from tfci.errors import TransferError, UsageError
from tfci.evidence import Evidence
from tfci.release.bucket.checksums import Checksum, LocalFile
from tfci.release.formats import Document, decode, encode

MANIFEST = "release-manifest.json"
CHECKSUMS = "SHA256SUMS"
"""Written after every destination has been read back, so it also marks a finished release."""
WITHDRAWN = "WITHDRAWN"
OWN_FILES = (MANIFEST, CHECKSUMS, WITHDRAWN)
"""What tfci adds to a version's folder."""


class ManifestFile(BaseModel):
    name: str
    size: int
    sha256: str
    crc32c: str
    evidence: Evidence = Evidence()
    summary: JsonValue = None
    """What the gate keeps of a wheel's content, to compare with the next release's."""
    destinations: list[str] = []

    @classmethod
    def of(cls, name: str, file: LocalFile) -> "ManifestFile":
        size, crc32c = file.checksum.size, file.checksum.crc32c
        return cls(name=name, size=size, sha256=file.sha256, crc32c=crc32c)

    @property
    def checksum(self) -> Checksum:
        return Checksum(self.size, self.crc32c)

    @property
    def commit(self) -> str | None:
        return self.evidence.origin.commit if self.evidence.origin else None


class Manifest(Document):
    format: int = 2
    version: Annotated[str, AfterValidator(lambda text: str(Version(text)))] | None
    """None where the projects have different versions."""
    commit: str | None
    """The commit that built the files. Format 1 had the uploader's HEAD: use `built_from`."""
    staging: str | None = None
    waived: list[str] = Field(default=[])
    """The ids of the rules in `waivers`."""
    waivers: list[str] = Field(default=[])
    """Each finding that a run waived, as ID:SUBJECT."""
    files: list[ManifestFile]

    @property
    def built_from(self) -> str | None:
        return self.commit if self.format > 1 else None

    @property
    def all_waivers(self) -> list[str]:
        """List the waivers, which format 1 kept as rule ids alone."""
        return self.waivers or self.waived

    @property
    def by_name(self) -> dict[str, ManifestFile]:
        return {file.name: file for file in self.files}

    def for_bucket(self) -> bytes:
        """Encode it without the addresses of staging and of the indexes, which may be private."""
        private = {"staging": True, "files": {"__all__": {"destinations"}}}
        return encode(self.model_dump(exclude=private))  # type: ignore[arg-type]

    def sha256sums(self) -> bytes:
        return "".join(f"{file.sha256}  {file.name}\n" for file in self.files).encode()


def read_manifest(path: Path) -> Manifest:
    try:
        return decode(Manifest, path.read_bytes(), path)
    except TransferError as error:
        fix = f"Name a whole {MANIFEST}, from a tfci that is no newer than this one."
        raise UsageError(error.cause, fix) from None
