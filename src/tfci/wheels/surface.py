"""What a wheel offers its users, in a form that can be stored and compared without the wheel."""

import json
import re
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

from packaging.metadata import RawMetadata
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tfci.errors import FileError
from tfci.findings import Finding
from tfci.wheels import rules
from tfci.wheels.binaries.binary import Binary, init_names
from tfci.wheels.c_source import HEADER_SUFFIXES
from tfci.wheels.entry_points import EntryPoint
from tfci.wheels.headers import Headers
from tfci.wheels.layout import site_path
from tfci.wheels.module_names import is_public_module
from tfci.wheels.scan import Scan
from tfci.wheels.zip.archive import Archive

FORMAT = 1
"""Raise this when a field changes its meaning, and go on reading the earlier formats."""

_LARGEST_STORED = 2**28
_FROM_THE_LINKER = {"_init", "_fini", "_edata", "_end", "__bss_start"}
_TENSORFLOW_API = "tensorflow/_api/v2/"
# auditwheel and delvewheel put a hash of its content into the name of each library they graft.
_GRAFT_HASH = re.compile(r"-[0-9a-f]{8,}(?=[.-])")


@dataclass(frozen=True)
class Surface:
    """Each list is sorted."""

    file: str
    """The wheel's name, which gives its project, version and tags."""
    size: int
    modules: list[str]
    """The public modules and packages."""
    c_symbols: list[str]
    cpp_symbol_count: int
    headers: list[str]
    unexported_functions: list[str]
    """The C functions that its headers declare, and none of its binaries exports."""
    missing_includes: dict[str, list[str]]
    """Each include that does not resolve, and the headers that have it."""
    entry_points: list[str]
    requirements: list[str]
    libraries: list[str]
    search_paths: list[str]
    findings: list[list[str]]
    """The id, subject and reason of what inspection found, less the includes."""

    def to_json(self) -> dict[str, Any]:
        """Return the stored form. Its lists of names are compressed, to about a seventh."""
        packed = zlib.compress(json.dumps(vars(self), separators=(",", ":")).encode())
        return {"format": FORMAT, "file": self.file, "data": b64encode(packed).decode()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        try:
            if stored["format"] != FORMAT:
                raise FileError(
                    f"The stored summary of {stored['file']} has format {stored['format']}.",
                    f"Upgrade tfci: this one reads format {FORMAT}.",
                )
            fields = zlib.decompressobj().decompress(b64decode(stored["data"]), _LARGEST_STORED)
            return cls(**json.loads(fields))
        except (KeyError, TypeError, ValueError, zlib.error) as error:
            raise FileError(
                f"The stored summary of a wheel is damaged: {error}",
                "Compare with the wheel itself, using `tfci diff`.",
            ) from None


def describe_surface(
    archive: Archive,
    scan: Scan,
    metadata: RawMetadata,
    entry_points: Iterable[EntryPoint],
    headers: Headers,
    missing_includes: dict[str, list[str]],
    findings: Iterable[Finding],
) -> Surface:
    libraries = {n: b for n, b in scan.binaries.items() if b.architectures and b.is_library}
    binaries = [binary for binary in scan.binaries.values() if binary.architectures]
    exports = {
        symbol
        for name, library in libraries.items()
        for symbol in library.symbols.c_exports - init_names(name.rpartition("/")[2])
    }
    python = (
        [_normalised(f"python{required}")] if (required := metadata.get("requires_python")) else []
    )
    return Surface(
        file=archive.path.name,
        size=archive.directory.file_size,
        modules=sorted(set(_public_modules(archive, scan.binaries))),
        c_symbols=sorted(exports - _FROM_THE_LINKER),
        cpp_symbol_count=sum(library.symbols.cpp_export_count for library in libraries.values()),
        headers=sorted(site_path(n) for n in archive.files if n.endswith(HEADER_SUFFIXES)),
        unexported_functions=sorted(headers.declared_functions - exports),
        missing_includes=missing_includes,
        entry_points=sorted(f"[{group}] {name} = {target}" for group, name, target in entry_points),
        requirements=sorted({*python, *map(_normalised, metadata.get("requires_dist", []))}),
        libraries=sorted({_GRAFT_HASH.sub("", need) for b in binaries for need in b.needed}),
        search_paths=sorted({path for binary in binaries for path in binary.search_paths}),
        findings=sorted(
            [f.id, f.subject, f.reason] for f in findings if f.id != rules.HEADER_INCLUDE.id
        ),
    )


def _normalised(line: str) -> str:
    """Spell a requirement in one way, so that a change of build backend does not show as one."""
    try:
        requirement = Requirement(line)
    except (ValueError, RecursionError):
        return line
    requirement.name = canonicalize_name(requirement.name)
    return str(requirement)


def _public_modules(archive: Archive, binaries: Mapping[str, Binary]) -> Iterator[str]:
    """Yield each public module, after its packages."""
    # TensorFlow generates its public packages into one folder, and calls all else private.
    is_tensorflow = f"{_TENSORFLOW_API}api_packages.txt" in archive.files
    for member in archive.files:
        is_extension = member in binaries and binaries[member].defines_module
        if not (is_extension or member.endswith((".py", ".pyc"))):
            continue
        path = site_path(member)
        if is_tensorflow and not path.startswith(_TENSORFLOW_API):
            continue
        *packages, filename = path.replace(_TENSORFLOW_API, "tensorflow/").split("/")
        module = filename.partition(".")[0]
        parts = packages if module == "__init__" else [*packages, module]
        if all(map(str.isidentifier, parts)) and (
            is_tensorflow or is_public_module(".".join(parts), archive.path.name)
        ):
            yield from accumulate(parts, lambda package, part: f"{package}.{part}")
