"""Checks that the dynamic loader would accept each binary on a user's machine."""

import re
from collections.abc import Iterator, Mapping
from posixpath import basename, dirname, join, normpath

from tfci.findings import Finding
from tfci.wheels import rules
from tfci.wheels.binaries.binary import Binary
from tfci.wheels.checks.causes import by_cause
from tfci.wheels.layout import has_extension_suffix
from tfci.wheels.platforms import Platform
from tfci.wheels.zip.archive import Archive

_RELATIVE_TO_BINARY = ("$ORIGIN", "${ORIGIN}", "@loader_path", "@executable_path")
_SYSTEM_FOLDER = re.compile(r"(/usr)?/lib(64|/\w+-linux-gnu\w*|/swift)?/?")
_LIBRARY_NAME = re.compile(r"\.(so(\.\d+)*|pyd|dylib|dll)$")
_LFS_POINTER = re.compile(rb"version https://\S+\r?\noid sha256:")
_LINK = re.compile(rb"[^\s\0()]+")
_LARGEST_PLACEHOLDER = 1024


def check_loading(binaries: Mapping[str, Binary]) -> Iterator[Finding]:
    for name, binary in binaries.items():
        if binary.damage:
            yield rules.BINARY_DAMAGED.broken(name, f"is damaged {binary.format}: {binary.damage}")
        elif binary.architectures and binary.is_library and binary.executable_stack:
            yield rules.BINARY_EXECUTABLE_STACK.broken(name, "asks for an executable stack")
    outside = (
        (path, name)
        for name, binary in binaries.items()
        for path in binary.search_paths
        if binary.architectures and not _is_portable(path)
    )
    yield from by_cause(rules.BINARY_SEARCH_PATH, outside, "is searched by {}")


def _is_portable(search_path: str) -> bool:
    return search_path.startswith(_RELATIVE_TO_BINARY) or bool(
        _SYSTEM_FOLDER.fullmatch(search_path)
    )


def check_placeholders(
    archive: Archive, binaries: Mapping[str, Binary], platform: Platform | None
) -> Iterator[Finding]:
    """Find files that are named as binaries, and are not."""
    needed = {basename(library) for binary in binaries.values() for library in binary.needed}
    for name, member in archive.files.items():
        if name in binaries or not _LIBRARY_NAME.search(name):
            continue
        is_small = member.size <= _LARGEST_PLACEHOLDER
        content = archive.read(name, _LARGEST_PLACEHOLDER) if is_small else None
        must_load = has_extension_suffix(name) or basename(name) in needed
        # A link such as libx.so to libx.so.1 serves only the linker, unless something needs it.
        may_be_module = name.endswith(".so") and not basename(name).startswith("lib")
        if content and _LFS_POINTER.match(content):
            reason = "is a Git LFS pointer"
        elif not platform or not (must_load or may_be_module):
            continue
        elif content == b"":
            reason = "is empty"
        elif content and (target := _link_target(name, content)):
            reason = f"is a link to {target}, saved as text"
        elif must_load:
            reason = f"is not a {platform.format} file"
        else:
            continue
        yield rules.BINARY_PLACEHOLDER.broken(name, reason)


def _link_target(name: str, content: bytes) -> str | None:
    target = content.strip().decode(errors="replace")
    is_link = _LINK.fullmatch(content.strip()) and _LIBRARY_NAME.search(target)
    return normpath(join(dirname(name), target)) if is_link else None
