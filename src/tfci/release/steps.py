"""A release's writes as data: what `--dry-run` lists."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from tfci.plan import BaseStep
from tfci.release.bucket.checksums import Checksum
from tfci.release.bucket.storage import Slot

LatestState = Literal["moved", "not moved", "partly moved", "already there", "holds a newer one"]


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
    def into(cls, slot: Slot, source: str, checksum: Checksum) -> "Copy":
        replaces = bool(slot.generation)
        return cls(source=source, destination=slot.uri, size=checksum.size, replaces=replaces)

    def describe(self) -> str:
        return f"copy {self.source} {'over' if self.replaces else 'to'} {self.destination}"


@dataclass(frozen=True, kw_only=True)
class Write(BaseStep):
    kind = "write"
    destination: str

    def describe(self) -> str:
        return f"write {self.destination}"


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


@dataclass(frozen=True)
class Action:
    stage: ReleaseStage
    perform: Callable[[], object]


@dataclass
class Tally:
    """How far one destination has got with the staged files."""

    place: str
    total: int
    already_there: int
    sent: list[str] = field(default_factory=list)
