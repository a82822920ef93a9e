"""`tfci inspect`: every static check of a wheel, from one pass over its content."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from packaging.metadata import RawMetadata, parse_email

from tfci.errors import InspectionError
from tfci.findings import Finding
from tfci.wheels import limits
from tfci.wheels.binaries.binary import Binary
from tfci.wheels.checks.abi3 import check_abi3
from tfci.wheels.checks.archive import check_archive
from tfci.wheels.checks.includes import check_includes, missing_includes
from tfci.wheels.checks.installing import (
    check_entry_points,
    check_not_empty,
    check_paths,
    check_script_modes,
)
from tfci.wheels.checks.libraries import LibraryCheck
from tfci.wheels.checks.loading import check_loading, check_placeholders
from tfci.wheels.checks.metadata import (
    WheelName,
    check_licenses,
    check_metadata,
    check_wheel_file,
    parse_name,
)
from tfci.wheels.checks.record import check_record
from tfci.wheels.checks.tags import check_tags
from tfci.wheels.dependencies import Dependencies
from tfci.wheels.entry_points import read_entry_points
from tfci.wheels.headers import Headers
from tfci.wheels.loader import Loader
from tfci.wheels.platforms import platforms_of
from tfci.wheels.record import find_dist_info, read_required
from tfci.wheels.rules import RULES, Unreadable
from tfci.wheels.scan import Scan, scan_archive
from tfci.wheels.surface import Surface, describe_surface
from tfci.wheels.unpacked import Unpacked
from tfci.wheels.zip.archive import Archive, open_archive


@dataclass(frozen=True)
class Inspection:
    findings: list[Finding]
    metadata: RawMetadata | None
    """None if a fault ended the reading before METADATA."""
    surface: Surface | None = None
    """None unless it was asked for, and the wheel could be read to its end."""
    binaries: dict[str, Binary] = field(default_factory=dict)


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


def inspect_wheel(
    path: Path,
    scan: Scan | None = None,
    *,
    with_surface: bool = False,
    keep: Unpacked | None = None,
) -> Inspection:
    """Find a wheel's faults, and with `with_surface` also summarise it for `compare`.

    A caller that has just written the wheel passes the `scan` of its content. That spares the
    inflating of all but headers, unless the surface is wanted: it needs a closer reading.
    """
    findings, metadata, surface = _Findings(path.name), None, None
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
            entry_points = read_entry_points(archive, member := f"{dist_info}/entry_points.txt")
            findings.add(check_entry_points(member, entry_points))
            findings.add(check_paths(archive, name.tags))
            findings.add(check_script_modes(archive, name.tags, entry_points))
            findings.add(check_not_empty(archive, dist_info, metadata))

            headers = Headers(archive.files, with_functions=with_surface)
            if scan and not with_surface:
                for header in filter(headers.wants, archive.files.values()):
                    headers.read(header.name, archive.read(header.name, header.size))
            else:
                scan = scan_archive(archive, headers, all_exports=with_surface, keep=keep)
            dependencies = Dependencies(name, metadata.get("requires_dist", []))
            findings.add(_check_binaries(archive, scan, name, metadata, dependencies))
            missing = missing_includes(headers, dependencies)
            findings.add(check_includes(missing))
            findings.add(check_record(archive, dist_info, scan))
            if with_surface:
                surface = describe_surface(
                    archive, scan, metadata, entry_points, headers, missing, findings.listed()
                )
    except Unreadable as fault:
        findings.add([fault.finding])
    return Inspection(findings.listed(), metadata, surface, scan.binaries if scan else {})


def read_surface(path: Path) -> Surface:
    """Inspect a wheel for its surface. Raise InspectionError if it cannot be read."""
    inspection = inspect_wheel(path, with_surface=True)
    if not inspection.surface:
        fault = next(found for found in reversed(inspection.findings) if not found.waivable)
        cause = f"Cannot read {path.name}. {fault.subject}: {fault.reason} [{fault.id}]"
        raise InspectionError(cause, fault.fix)
    return inspection.surface


def _check_binaries(
    archive: Archive, scan: Scan, name: WheelName, metadata: RawMetadata, dependencies: Dependencies
) -> Iterator[Finding]:
    platform = next(iter(platforms_of(name.tags)), None)
    yield from check_tags(name.tags, scan.binaries)
    yield from check_loading(scan.binaries)
    yield from check_placeholders(archive, scan.binaries, platform)
    if platform:
        loader = Loader(platform.native(scan.binaries), archive.files)
        yield from LibraryCheck(archive, loader, platform, dependencies).findings()
        yield from check_abi3(name.tags, metadata.get("requires_python", ""), loader)
