"""Checks of what a manylinux tag promises about the C runtime and the processor."""

import json
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from tfci.findings import Finding
from tfci.wheels import rules
from tfci.wheels.binaries.binary import Binary
from tfci.wheels.checks.causes import by_cause
from tfci.wheels.platforms import Platform, is_system_library, parse_platform

_FIRST_GLIBC_WITH_RELR = (2, 36)
_LARGEST_PAGE = {"aarch64": 2**16, "ppc64le": 2**16, "ppc64": 2**16}


def check_manylinux(platform: Platform, binaries: Mapping[str, Binary]) -> Iterator[Finding]:
    """Check the binaries that are built for this platform."""
    needed_by = f"is needed by {{}}, and the tag is {platform.tag}"
    yield from by_cause(rules.BINARY_SYMBOL_VERSION, _too_new(platform, binaries), needed_by)
    if (platform.glibc or ()) < _FIRST_GLIBC_WITH_RELR:
        packed = (("DT_RELR", name) for name, b in binaries.items() if b.has_packed_relocations)
        reason = f"needs glibc 2.36 and is used by {{}}, and the tag is {platform.tag}"
        yield from by_cause(rules.BINARY_GLIBC, packed, reason)
    levels = ((f"x86-64-v{b.x86_level}", name) for name, b in binaries.items() if b.x86_level > 1)
    yield from by_cause(rules.BINARY_PROCESSOR_LEVEL, levels, needed_by)
    musl = (
        (library, name)
        for name, binary in binaries.items()
        for library in binary.needed
        # A file named for musl is the twin of one for glibc.
        if library.startswith(("libc.musl-", "ld-musl-")) or library == "libc.so"
        if "musl" not in name
    )
    yield from by_cause(rules.BINARY_MUSL, musl, needed_by)
    page = _LARGEST_PAGE.get(platform.architectures[0], 1)
    small = ((platform.tag, name) for name, b in binaries.items() if b.largest_page % page)
    reason = "includes systems with 64 KiB pages, which cannot load {}"
    yield from by_cause(rules.BINARY_PAGE_SIZE, small, reason)


def _too_new(platform: Platform, binaries: Mapping[str, Binary]) -> Iterator[tuple[str, str]]:
    """Yield the newest disallowed version of each family, such as GLIBCXX, with its binary."""
    allowed = _allowed_versions(platform)
    for name, binary in binaries.items():
        newest: dict[str, str] = {}
        for library, version in sorted(binary.version_needs, key=lambda n: (len(n[1]), n[1])):
            family, _, number = version.partition("_")
            # binary-glibc reports these two.
            if family == "GLIBC" and (number[:1].isdigit() or number == "ABI_DT_RELR"):
                continue
            if is_system_library(library) and number not in allowed.get(family, [number]):
                newest[family] = version
        yield from ((version, name) for version in newest.values())


def _allowed_versions(platform: Platform) -> Mapping[str, list[str]]:
    """Take the tag's policy. A tag that has none runs on the same systems as the next one up."""
    (architecture,) = platform.architectures
    for name, versions in _policies().items():
        policy = parse_platform(f"{name}_{architecture}")
        if architecture in versions and policy and (policy.glibc or ()) >= (platform.glibc or ()):
            return versions[architecture]
    return {}


@cache
def _policies() -> dict[str, dict[str, dict[str, list[str]]]]:
    """Read auditwheel's symbol versions, oldest policy first. Importing it would be slower."""
    package = find_spec("auditwheel")
    assert package and package.origin
    policies = json.loads(
        Path(package.origin).with_name("policy").joinpath("manylinux-policy.json").read_bytes()
    )
    policies.sort(key=lambda policy: -policy["priority"])
    return {policy["name"]: policy["symbol_versions"] for policy in policies}
