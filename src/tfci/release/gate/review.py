"""What the gate is asked, and all that it finds."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from packaging.version import Version

from tfci.config.matrix import Cell
from tfci.errors import TransferError
from tfci.findings import Finding, Rule, Waiver
from tfci.release.bucket.storage import Storage
from tfci.release.contents import Contents
from tfci.release.destinations import Destinations
from tfci.release.gate.selection import Selection
from tfci.release.gate.survey import (
    Baseline,
    BucketSurvey,
    IndexSurvey,
)
from tfci.release.gate.table import Entry
from tfci.release.manifest import Manifest, ManifestFile
from tfci.release.sources import LocalFiles


@dataclass(frozen=True)
class Request:
    """What the command line and the checkout say, beyond the settings."""

    local: LocalFiles | None
    """None to publish the staging folder."""
    declared: Sequence[Cell]
    waivers: Collection[Waiver]
    overwrite: bool
    previous: Sequence[Manifest]
    checkout_versions: Mapping[str, Version]
    dry_run: bool

    @property
    def is_only_a_check(self) -> bool:
        """Whether this is a dry run on local files, which needs no destination and no login."""
        return self.dry_run and self.local is not None


@dataclass
class Review:
    """All that the gate found. A part that it could not reach stays empty."""

    destinations: Destinations
    findings: list[Finding]
    storage: Storage | None = None
    selection: Selection = field(default_factory=Selection)
    contents: Contents = field(default_factory=Contents)
    bucket: BucketSurvey | None = None
    indexes: dict[str, IndexSurvey] = field(default_factory=dict)
    baselines: list[Baseline] = field(default_factory=list)
    earlier: Manifest | None = None
    """What earlier runs have published of this version."""
    files: list[ManifestFile] = field(default_factory=list)
    """Every file of the version: the staged ones, and those of earlier runs."""
    commit: str | None = None
    table: list[Entry] = field(default_factory=list)

    @property
    def surveys(self) -> list[BucketSurvey | IndexSurvey]:
        return [survey for survey in (self.bucket, *self.indexes.values()) if survey]

    @contextmanager
    def on_failure(self, rule: Rule, subject: object) -> Iterator[None]:
        """Turn a failed read into a finding, and go on with the other checks."""
        try:
            yield
        except TransferError as error:
            found = rule.broken(str(subject), error.cause)
            self.findings.append(replace(found, fix=error.fix) if not rule.waivable else found)
