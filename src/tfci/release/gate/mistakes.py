"""Files that are sound in themselves, and do not belong in this release."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from packaging.tags import Tag
from packaging.version import Version

from tfci.clib.members import BadArchive, open_entries
from tfci.findings import Finding
from tfci.release import rules
from tfci.release.bucket.releases import Release
from tfci.release.gate.table import Table
from tfci.release.manifest import ManifestFile
from tfci.release.targets import DistName, platforms_of


def check_overlaps(table: Table) -> Iterator[Finding]:
    """Find wheels that share a full tag, between which installers choose arbitrarily."""
    first: dict[tuple[str, Tag], DistName] = {}
    staged = set(table.staged)
    for wheel in sorted(table.wheels, key=lambda wheel: wheel in staged):
        others = {tag: first.setdefault((wheel.project, tag), wheel) for tag in wheel.tags}
        shared = min((tag for tag in others if others[tag] != wheel), key=str, default=None)
        if shared and wheel in staged:
            yield rules.SAME_TAG.broken(wheel.file, f"{others[shared].file} is also for {shared}")


def check_repaired(
    table: Table, previous: Iterable[DistName], declared_tags: Collection[str]
) -> Iterator[Finding]:
    """Find plain Linux wheels where the matrix, this release or an earlier one has manylinux."""
    tags = {(wheel.project, t.platform) for wheel in (*table.wheels, *previous) for t in wheel.tags}
    for wheel in table.staged:
        if all(re.fullmatch(r"linux_(?!armv[67]l).+", tag.platform) for tag in wheel.tags):
            own = {target.platform for target in wheel.targets}
            known = {*declared_tags, *(tag for project, tag in tags if project == wheel.project)}
            for tag in sorted(tag for tag in known if tag.startswith("manylinux")):
                if own.intersection(platforms_of(tag)):
                    yield rules.UNREPAIRED.broken(wheel.file, f"its platform needs {tag}")
                    break


def check_archive_version(path: Path, versions: Collection[Version]) -> Iterator[Finding]:
    """Compare the X.Y.Z in the name of the archive's own library with the release's."""
    stem = re.escape(re.split(r"[-_.]", path.name)[0])
    library = re.compile(rf"(?:.*/)?{stem}\w*(?:\.so)?\.(\d+\.\d+\.\d+)(?:\.dylib)?")
    wanted = {f"{version.major}.{version.minor}.{version.micro}" for version in versions}
    # The archive's own check reports damage.
    with suppress(BadArchive), open_entries(path) as entries:
        match = next(filter(None, (library.fullmatch(entry.name) for entry in entries)), None)
        if match and match[1] not in wanted:
            reason = f"it holds {match[0]}, and the release is {', '.join(sorted(wanted))}"
            yield rules.ARCHIVE_VERSION.broken(path.name, reason)


def check_left_over(archive: ManifestFile, earlier: Release) -> Iterator[Finding]:
    """Find an archive left in staging by an earlier release. Its name has no version."""
    published = earlier.files.get(archive.name)
    if published and published.checksum == archive.checksum and not archive.commit:
        reason = f"it is identical to the archive of {earlier.version}, and no receipt has a commit"
        yield rules.ARCHIVE_VERSION.broken(archive.name, reason)


def check_checkout_version(
    versions: Mapping[str, Version], declared: Mapping[str, Version]
) -> Iterator[Finding]:
    """Compare each version with the checkout's. In `declared`, the key "" means every project."""
    for project, version in versions.items():
        if not (expected := declared.get(project) or declared.get("")):
            continue
        # A nightly's date is added at build time.
        if version.release != expected.release if version.is_devrelease else version != expected:
            reason = f"the files are {version}, and the checkout declares {expected}"
            yield rules.CHECKOUT_VERSION.broken(project, reason)
