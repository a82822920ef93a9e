"""A release's writes as data: what `--dry-run` lists."""

from collections.abc import Sequence
from dataclasses import dataclass

from tfci.plan import BaseStep
from tfci.release.bucket.checksums import Checksum
from tfci.release.bucket.folders import Folder
from tfci.release.bucket.storage import Slot


@dataclass(frozen=True, kw_only=True)
class Check(BaseStep):
    kind = "check"
    source: str

    def describe(self) -> str:
        return f"check the release in {self.source}"


@dataclass(frozen=True, kw_only=True)
class Copy(BaseStep):
    kind = "copy"
    source: str
    destination: str
    size: int
    replaces: bool

    @classmethod
    def into(cls, slot: Slot, folder: Folder, checksum: Checksum) -> "Copy":
        source, replaces = f"{folder}{slot.name}", bool(slot.generation)
        return cls(source=source, destination=slot.uri, size=checksum.size, replaces=replaces)

    def describe(self) -> str:
        return f"copy {self.source} {'over' if self.replaces else 'to'} {self.destination}"


@dataclass(frozen=True, kw_only=True)
class Upload(BaseStep):
    kind = "upload"
    source: str
    destination: str
    size: int
    argv: Sequence[str]

    def describe(self) -> str:
        return f"upload {self.source} to {self.destination}"


@dataclass(frozen=True, kw_only=True)
class ReadBack(BaseStep):
    kind = "read-back"
    destination: str

    def describe(self) -> str:
        return f"compare the hashes at {self.destination}"


@dataclass(frozen=True, kw_only=True)
class Delete(BaseStep):
    kind = "delete"
    destination: str

    def describe(self) -> str:
        return f"delete {self.destination}"


@dataclass(frozen=True)
class ReleaseStage:
    name: str
    steps: Sequence[BaseStep]

    def as_json(self) -> dict[str, object]:
        return {"name": self.name, "steps": [step.as_json() for step in self.steps]}
