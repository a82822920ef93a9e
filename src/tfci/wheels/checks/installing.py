"""Checks for what an installer would refuse, or a file system could not hold."""

import re
from collections.abc import Collection, Iterator
from itertools import chain
from posixpath import basename

from packaging.metadata import RawMetadata
from packaging.tags import Tag

from tfci.findings import Finding
from tfci.wheels import rules
from tfci.wheels.binaries.reader import format_of
from tfci.wheels.checks.causes import by_cause
from tfci.wheels.entry_points import COMMAND_GROUPS, EntryPoint
from tfci.wheels.layout import SCHEMES, has_library_suffix, is_executable, is_script, site_path
from tfci.wheels.zip.archive import Archive

_SCRIPT_NAME = re.compile(r"(?!\.\.?$)[^/\\]+")
_CALLABLE = re.compile(r"\w+(\.\w+)*+\s*:\s*\w+(\.\w+)*+\s*(\[[^\]]*\])?")
_RESERVED_ON_WINDOWS = re.compile(
    r'^(con|prn|aux|nul|com[1-9]|lpt[1-9]) *(\.|$)|[<>:"|?*]|[. ]$', re.IGNORECASE
)
_WINDOWS_PATH_LIMIT = 259
# A venv a few folders into a user's profile, or the packages of Python from the Microsoft Store,
# have a site-packages path of about this length or more.
_SITE_PACKAGES_LENGTH = 110


def check_entry_points(subject: str, entry_points: list[EntryPoint]) -> Iterator[Finding]:
    for group, name, target in entry_points:
        if not (name and target):
            reason = f"'{name}{target}' is not NAME = TARGET"
        elif group not in COMMAND_GROUPS:
            continue
        elif not _SCRIPT_NAME.fullmatch(name):
            reason = f"the command '{name}' is not a plain file name"
        elif not _CALLABLE.fullmatch(target):
            reason = f"the command '{name}' runs '{target}', which is not MODULE:FUNCTION"
        else:
            continue
        yield rules.INSTALL_ENTRY_POINT.broken(subject, reason)


def check_paths(archive: Archive, tags: Collection[Tag]) -> Iterator[Finding]:
    in_data = (name.split("/", 2) for name in archive.files if ".data/" in name)
    unknown = (
        ("/".join(parts[:2]), "/".join(parts))
        for parts in in_data
        if parts[0].endswith(".data") and (len(parts) < 3 or parts[1] not in SCHEMES)
    )
    yield from by_cause(rules.INSTALL_SCHEME, unknown, "is not a folder that installers know")
    if any(tag.platform == "any" or tag.platform.startswith("win") for tag in tags):
        yield from _check_windows_paths(archive)


def check_script_modes(
    archive: Archive, tags: Collection[Tag], entry_points: list[EntryPoint]
) -> Iterator[Finding]:
    if all(tag.platform.startswith("win") for tag in tags):
        return
    # pip writes a command over a script of the same name.
    commands = {name for group, name, _ in entry_points if group in COMMAND_GROUPS}
    for name, member in archive.files.items():
        is_program = is_script(name) and not has_library_suffix(name)
        if is_program and not is_executable(member.mode) and basename(name) not in commands:
            start = next(archive.unpacked(member), b"")
            if start.startswith(b"#!") or format_of(start) in ("ELF", "Mach-O"):
                yield rules.INSTALL_SCRIPT_MODE.broken(name, "cannot be run after `pip install`")


def _check_windows_paths(archive: Archive) -> Iterator[Finding]:
    for name in chain(sorted(archive.folders), archive.files):
        if _RESERVED_ON_WINDOWS.search(basename(name)):
            yield rules.INSTALL_WINDOWS_NAME.broken(name, "is not a valid name on Windows")
    room = _WINDOWS_PATH_LIMIT - _SITE_PACKAGES_LENGTH
    if long := [name for name in archive.files if len(name) > room < len(site_path(name))]:
        longest = max(long, key=len)
        length = len(site_path(longest))
        reason = (
            f"has {length} characters, so Windows can install it only where the path to "
            f"site-packages has fewer than {max(0, _WINDOWS_PATH_LIMIT - length)}"
        )
        others = f"; {len(long) - 1:,} more members pass {room} characters" * (len(long) > 1)
        yield rules.INSTALL_LONG_PATH.broken(longest, reason + others)


def check_not_empty(archive: Archive, dist_info: str, metadata: RawMetadata) -> Iterator[Finding]:
    is_empty = all(name.startswith(f"{dist_info}/") for name in archive.files)
    if is_empty and not metadata.get("requires_dist"):
        reason = "has nothing outside .dist-info, and no dependencies"
        yield rules.INSTALL_NOTHING.broken(archive.path.name, reason)
