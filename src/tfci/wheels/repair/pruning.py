"""Removing from outlines what cannot affect auditwheel's result, according to its own policies.

For every file, auditwheel parses each import several times, and each needed library from scratch.
On a large wheel, nearly all of that is the same C and C++ runtime again.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from posixpath import basename

from tfci.wheels.binaries.binary import Binary
from tfci.wheels.binaries.elf import DT_NEEDED
from tfci.wheels.binaries.outline import Outline

# Only libraries that every build machine has, because a missing one changes auditwheel's result.
_RUNTIME = re.compile(rb"lib(c|m|dl|rt|util|pthread|gcc_s|stdc\+\+)\.so\.\d")
_LOADER = re.compile(rb"ld-linux[\w-]*\.so\.\d")
_LIBC = b"libc.so.6"
_OBSOLETE_PYTHON_API = re.compile(rb"PyFPE_|PyUnicodeUCS2_")


@dataclass(frozen=True)
class Policies:
    architecture: str
    """The processor of auditwheel's machine."""
    allowed_libraries: set[bytes]
    """Those that every manylinux policy allows."""
    forbidden_symbols: set[bytes]
    """Those that any manylinux policy forbids."""


def prune(
    outlines: Mapping[str, Outline],
    policies: Policies,
    binaries: Mapping[str, Binary],
    plat: str | None,
) -> dict[str, Outline]:
    """Drop runtime libraries and harmless imports. Symbol versions decide the tag, and stay."""
    is_for_glibc = bool(plat and plat.startswith("manylinux"))
    needs = {library for binary in binaries.values() for library in binary.needed}
    if not (is_for_glibc or plat in (None, "auto")) or any("musl" in need for need in needs):
        return dict(outlines)
    runtime = set(filter(_RUNTIME.fullmatch, policies.allowed_libraries))
    if is_for_glibc:
        runtime.update(filter(_LOADER.fullmatch, map(str.encode, needs)))
    else:
        runtime.discard(_LIBC)  # Without a tag, auditwheel detects the C library from this need.
    runtime -= {basename(name).encode() for name in binaries}
    native = (policies.architecture,)
    return {
        name: _pruned(outline, runtime, policies.forbidden_symbols)
        if binaries[name].architectures == native
        else outline
        for name, outline in outlines.items()
    }


def _pruned(outline: Outline, runtime: set[bytes], forbidden: set[bytes]) -> Outline:
    symbols = outline.symbols[:1] + [
        symbol
        for symbol in outline.symbols[1:]
        if symbol.is_defined or symbol.name in forbidden or _OBSOLETE_PYTHON_API.search(symbol.name)
    ]
    # auditwheel reports a forbidden symbol only if the file needs its library, so keep those.
    if any(symbol.name in forbidden for symbol in symbols):
        return replace(outline, symbols=symbols)
    names = [(tag, name) for tag, name in outline.names if tag != DT_NEEDED or name not in runtime]
    return replace(outline, symbols=symbols, names=names)
