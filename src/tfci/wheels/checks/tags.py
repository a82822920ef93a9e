"""Checks that a wheel's binaries run on every machine and Python that its tags name."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from packaging.tags import Tag

from tfci.findings import Finding
from tfci.wheels import rules
from tfci.wheels.binaries.binary import Binary, Version, dotted
from tfci.wheels.checks.causes import by_cause
from tfci.wheels.checks.manylinux import check_manylinux
from tfci.wheels.layout import ABI_SUFFIX, is_extension
from tfci.wheels.platforms import Platform, platforms_of

_PYTHON_LIBRARY = re.compile(r"(?:.*/)?(?:lib)?python(\d)\.?(\d+t?)[dm]?\.(?:so|dll|dylib).*", re.I)
_PROCESSOR_WORDS = re.compile(
    r"(?:[-_]?(?:x86|x64|amd64|i[36]86|ia32|aarch64|arm(?:v\d\w?|hf)?|ppc64(?:le)?|s390x|32|64))+"
)
_VENDORED = re.compile(r"/_?vendor(ed)?/")


def check_tags(tags: Collection[Tag], binaries: Mapping[str, Binary]) -> Iterator[Finding]:
    loadable = {
        name: binary
        for name, binary in binaries.items()
        # A vendored project's optional speed-ups name their own Python, and others ignore them.
        if binary.architectures and not (_VENDORED.search(name) and ABI_SUFFIX.search(name))
    }
    # Aliases, such as manylinux2014 and manylinux_2_17, make the same promises.
    for platform in {replace(p, tag=""): p for p in platforms_of(tags)}.values():
        yield from _check_architectures(platform, loadable)
        yield from _check_system_versions(platform, native := platform.native(loadable))
        if platform.family == "manylinux":
            yield from check_manylinux(platform, native)
    if any(tag.platform == "any" for tag in tags):
        for name in loadable:
            if is_extension(name, loadable[name]):
                reason = "is a compiled extension, and the tag is `any`"
                yield rules.BINARY_ARCHITECTURE.broken(name, reason)
    yield from _check_pythons(tags, loadable)


def _check_architectures(platform: Platform, binaries: Mapping[str, Binary]) -> Iterator[Finding]:
    """Find binaries for another processor than the tag's.

    One is deliberate if the right one lies beside it, as helper_x86 beside helper_amd64.
    """
    families = {name: _PROCESSOR_WORDS.sub("*", name.lower()) for name in binaries}
    covered: dict[str, set[str]] = defaultdict(set)
    for name, binary in binaries.items():
        if binary.format == platform.format:
            covered[families[name]].update(binary.architectures)
    for name, binary in binaries.items():
        # Another system's programs are payload, as installers and debuggers carry them.
        is_payload = binary.format != platform.format and covered and not is_extension(name, binary)
        if not (is_payload or covered.get(families[name], set()) >= set(platform.architectures)):
            built_for = f"{binary.format} for {' and '.join(binary.architectures)}"
            reason = f"is {built_for}, and the tag is {platform.tag}"
            yield rules.BINARY_ARCHITECTURE.broken(name, reason)


def _check_system_versions(platform: Platform, binaries: Mapping[str, Binary]) -> Iterator[Finding]:
    needed_by = f"is needed by {{}}, and the tag is {platform.tag}"
    glibc = (
        (f"GLIBC_{dotted(binary.glibc)}", name)
        for name, binary in binaries.items()
        if platform.glibc is not None and binary.glibc > platform.glibc
    )
    yield from by_cause(rules.BINARY_GLIBC, glibc, needed_by)
    macos = (
        (f"macOS-{dotted(needed)}", name)
        for name, binary in binaries.items()
        for processor, needed in binary.macos.items()
        if processor in platform.architectures
        and _as_in_tags(needed) > platform.oldest_macos(processor)
    )
    yield from by_cause(rules.BINARY_MACOS, macos, needed_by)


def _as_in_tags(macos: Version) -> Version:
    """Round a macOS version as tags do: from macOS 11, the minor version is always 0."""
    return macos[:1] if macos >= (11, 0) else macos


def _check_pythons(tags: Collection[Tag], binaries: Mapping[str, Binary]) -> Iterator[Finding]:
    """Check that each version-specific extension is built for the tag's Python."""
    builds: dict[str, dict[str, str]] = defaultdict(dict)
    for name, binary in binaries.items():
        module = ABI_SUFFIX.sub("", name)
        linked = ["".join(m.groups()) for m in map(_PYTHON_LIBRARY.fullmatch, binary.needed) if m]
        if linked and is_extension(name, binary):
            builds[module][linked[0]] = name
        elif suffix := ABI_SUFFIX.search(name):
            builds[module][suffix[1]] = name
    for python, abi in sorted({(tag.interpreter, tag.abi) for tag in tags}):
        own = re.fullmatch(r"cp(\d+t?)[dmu]*", python if abi == "none" else abi)
        for by_version in builds.values():
            if own[1] in by_version if own else len(by_version) > 1:
                continue
            for version, name in by_version.items():
                built_for = f"Python {version[0]}.{version[1:]}"
                reason = f"loads only in {built_for}, and the tag is {python}-{abi}"
                yield rules.BINARY_PYTHON_ABI.broken(name, reason)
