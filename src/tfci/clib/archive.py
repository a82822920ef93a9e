"""Checks on a C library's archive, for any platform, in one pass and with nothing unpacked."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tfci.clib import rules
from tfci.clib.members import BadArchive, Entry, open_entries
from tfci.findings import Finding
from tfci.wheels.binaries.binary import Binary
from tfci.wheels.binaries.reader import HEAD_SIZE, format_of, identify
from tfci.wheels.c_source import HEADER_SUFFIXES, LARGEST_HEADER, Include, find_root, includes_of
from tfci.wheels.platforms import architecture

_NAME = re.compile(r"lib.+-(linux|darwin|macos|windows)-(\w+)\.(?:tar\.gz|zip)")
_FORMATS = {"linux": "ELF", "darwin": "Mach-O", "macos": "Mach-O", "windows": "PE"}
_STATIC_LIBRARY = b"!<arch>\n"


@dataclass
class _Contents:
    names: set[str] = field(default_factory=set)
    links: dict[str, str] = field(default_factory=dict)
    binaries: dict[str, Binary] = field(default_factory=dict)
    includes: dict[str, list[Include]] = field(default_factory=dict)
    has_static_library: bool = False

    def add(self, entry: Entry) -> None:
        self.names.add(entry.name)
        if not entry.content:
            self.links[entry.name] = entry.target
        elif entry.name.endswith(HEADER_SUFFIXES):
            self.includes[entry.name] = includes_of(entry.content.read(LARGEST_HEADER))
        elif kind := format_of(head := entry.content.read(HEAD_SIZE)):
            self.binaries[entry.name] = identify(kind, head)
        elif head.startswith(_STATIC_LIBRARY):
            # On Windows, a .lib without its DLL is only a list of names.
            self.has_static_library |= not entry.name.endswith(".lib")


def is_c_archive(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def check_archive(path: Path, *, is_library: bool = True) -> list[Finding]:
    """Check that the archive can be read, and if it `is_library` that its content is usable."""
    contents = _Contents()
    try:
        with open_entries(path) as entries:
            for entry in entries:
                if entry.escapes:
                    return [rules.PATH.broken(entry.name, "leads outside the archive")]
                contents.add(entry)
    except BadArchive as error:
        return [rules.DAMAGED.broken(path.name, f"cannot be read: {error}")]
    if not is_library:
        return [] if contents.names else [rules.DAMAGED.broken(path.name, "is empty")]
    return [
        *_check_binaries(path.name, contents),
        *_check_links(contents),
        *_check_headers(contents),
    ]


def _check_binaries(archive: str, contents: _Contents) -> Iterator[Finding]:
    if not (contents.binaries or contents.has_static_library):
        yield rules.NO_LIBRARY.broken(archive, "holds no compiled library")
    if not (named := _NAME.fullmatch(archive)):
        return
    system, processor = named.groups()
    for name, binary in contents.binaries.items():
        if binary.damage:
            yield rules.DAMAGED.broken(name, f"is damaged {binary.format}: {binary.damage}")
        elif binary.format != _FORMATS[system] or (
            binary.architectures and architecture(processor) not in binary.architectures
        ):
            built_for = " and ".join(binary.architectures) or "no known processor"
            reason = f"is {binary.format} for {built_for}, and the name says {system}-{processor}"
            yield rules.PLATFORM.broken(name, reason)


def _check_links(contents: _Contents) -> Iterator[Finding]:
    folders = {str(folder) for name in contents.names for folder in Path(name).parents}
    for name, target in contents.links.items():
        if target not in contents.names and target not in folders:
            yield rules.LINK.broken(name, f"points to {target}, which is not in the archive")


def _check_headers(contents: _Contents) -> Iterator[Finding]:
    for header, includes in contents.includes.items():
        for path, is_conditional, is_in_cpp in includes:
            if find_root(path, header, contents.names) is None:
                yield (
                    rules.OPTIONAL_INCLUDE if is_conditional or is_in_cpp else rules.INCLUDE
                ).broken(header, f'includes "{path}", which is not in the archive')
