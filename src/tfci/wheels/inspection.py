"""`tfci inspect`: every static check of a wheel, from one pass over its content."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from packaging.metadata import RawMetadata, parse_email

from tfci.findings import Finding
from tfci.wheels import limits
from tfci.wheels.checks.archive import check_archive
from tfci.wheels.checks.loading import check_loading
from tfci.wheels.checks.metadata import check_licenses, check_metadata, check_wheel_file, parse_name
from tfci.wheels.checks.record import check_record
from tfci.wheels.checks.tags import check_tags
from tfci.wheels.record import find_dist_info, read_required
from tfci.wheels.rules import RULES, Unreadable
from tfci.wheels.scan import Scan, scan_archive
from tfci.wheels.zip.archive import open_archive


@dataclass(frozen=True)
class Inspection:
    findings: list[Finding]
    metadata: RawMetadata | None
    """None if a fault ended the reading before METADATA."""


class _Findings:
    """Keeps the first findings of each rule, as one fault can repeat in every member."""

    def __init__(self, filename: str) -> None:
        self._filename = filename
        self._kept: list[Finding] = []
        self._counts: Counter[str] = Counter()

    def add(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self._counts[finding.id] += 1
            if self._counts[finding.id] <= limits.FINDINGS_PER_RULE:
                self._kept.append(finding)

    def listed(self) -> list[Finding]:
        return self._kept + [
            RULES[rule].broken(self._filename, f"has {left_out} more of these")
            for rule, count in self._counts.items()
            if (left_out := count - limits.FINDINGS_PER_RULE) > 0
        ]


def inspect_wheel(path: Path, scan: Scan | None = None) -> Inspection:
    """Find a wheel's faults. A caller that has just written it passes the `scan` of its content."""
    findings, metadata = _Findings(path.name), None
    try:
        with open_archive(path) as archive:
            findings.add(check_archive(archive))
            name, dist_info = parse_name(path.name), find_dist_info(archive)
            content = read_required(archive, f"{dist_info}/METADATA", limits.METADATA_BYTES)
            metadata, unparsed = parse_email(content)
            findings.add(check_metadata(name, dist_info, metadata, unparsed))
            findings.add(check_licenses(dist_info, metadata, archive.files))
            content = read_required(archive, f"{dist_info}/WHEEL", limits.WHEEL_FILE_BYTES)
            findings.add(check_wheel_file(name, dist_info, content))
            scan = scan or scan_archive(archive)
            findings.add(check_tags(name.tags, scan.binaries))
            findings.add(check_loading(scan.binaries))
            findings.add(check_record(archive, dist_info, scan))
    except Unreadable as fault:
        findings.add([fault.finding])
    return Inspection(findings.listed(), metadata)
