"""Checks on a source distribution. Nothing in it is unpacked or run."""

from dataclasses import replace
from pathlib import Path

from packaging.metadata import parse_email

from tfci.clib.members import BadArchive, open_entries
from tfci.release import rules
from tfci.release.targets import DistName
from tfci.wheels import limits
from tfci.wheels.checks.metadata import WheelName, check_licenses, check_metadata
from tfci.wheels.inspection import Inspection
from tfci.wheels.rules import Unreadable


def inspect_sdist(path: Path, name: DistName) -> Inspection:
    """Check the archive's layout, and check its PKG-INFO as a wheel's METADATA is checked."""
    # The checks of METADATA take a wheel's folder, and compare its name with the file's.
    folder = f"{name.project}-{name.version}.dist-info"
    try:
        members, content = _read(path)
        metadata, unparsed = parse_email(content)
        as_wheel = WheelName(name.project, str(name.version), frozenset())
        fields = list(check_metadata(as_wheel, folder, metadata, unparsed))
    except (BadArchive, Unreadable) as error:
        return Inspection([rules.SDIST.broken(path.name, str(error))], None)
    licenses = f"{folder}/licenses/"
    absent = check_licenses(folder, metadata, {licenses + member for member in members})
    findings = [replace(found, subject="PKG-INFO") for found in fields]
    findings += [
        rules.SDIST.broken(found.subject.removeprefix(licenses), "is a License-File, and is absent")
        for found in absent
    ]
    return Inspection(findings, metadata)


def _read(path: Path) -> tuple[set[str], bytes]:
    """Return the names inside the one top folder, and the content of its PKG-INFO."""
    tops, members, content = set(), set(), None
    with open_entries(path) as entries:
        for entry in entries:
            if entry.escapes:
                raise BadArchive(f"{entry.name} leads outside the archive")
            top, _, member = entry.name.partition("/")
            tops.add(top)
            members.add(member)
            if member == "PKG-INFO" and entry.content:
                limits.check_size(entry.name, entry.size, limits.METADATA_BYTES, "the file")
                content = entry.content.read()
    if len(tops) != 1 or content is None:
        raise BadArchive("it is not one folder with a PKG-INFO in it")
    return members, content
