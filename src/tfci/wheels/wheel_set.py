"""The wheels of one build: which machine and Python each is for, and which need each other."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from packaging.metadata import RawMetadata, parse_email
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from tfci.errors import MachineError
from tfci.machine import Machine
from tfci.python_versions import parse_python
from tfci.wheels import limits
from tfci.wheels.checks.metadata import WheelName, parse_name
from tfci.wheels.interpreter import Python, pythons_among
from tfci.wheels.platforms import Platform, architecture, platforms_of
from tfci.wheels.record import find_dist_info, read_required
from tfci.wheels.zip.archive import Archive, open_archive

_MINORS, _PATCHES = range(8, 21), range(40)
_SERIES = [f"3.{minor}{flag}" for flag in ("", "t") for minor in _MINORS]
_DESCRIBE_MACHINE = "echo machine: $(uname -sm); ldd --version 2>&1"


@dataclass(frozen=True)
class Wheel:
    path: Path
    name: WheelName
    metadata: RawMetadata

    @classmethod
    def read(cls, path: Path) -> Self:
        with open_archive(path) as archive:
            return cls.of(archive)

    @classmethod
    def of(cls, archive: Archive) -> Self:
        member = f"{find_dist_info(archive)}/METADATA"
        metadata, _ = parse_email(read_required(archive, member, limits.METADATA_BYTES))
        return cls(archive.path, parse_name(archive.path.name), metadata)

    @cached_property
    def series(self) -> list[str]:
        """The versions of CPython that its tags allow, oldest first and free-threaded last."""
        return [series for series in _SERIES if parse_python(series).installs(self.name.tags)]

    def allows(self, python: Python) -> bool:
        return python.series in self.series and python.version in self._requires_python

    def pythons(self, order: Iterable[str], machine: Machine) -> Iterator[Python]:
        """Yield the machine's Pythons of these series that the wheel allows."""
        # Looking for a Python runs several commands, so pass over a series that cannot qualify.
        allowed = self._requires_python
        possible = (
            series
            for series in order
            if any(f"{series.removesuffix('t')}.{patch}" in allowed for patch in _PATCHES)
        )
        return filter(self.allows, pythons_among(possible, machine))

    @property
    def _requires_python(self) -> SpecifierSet:
        with suppress(InvalidSpecifier):  # Inspection reports it.
            return SpecifierSet(self.metadata.get("requires_python", ""))
        return SpecifierSet()

    def requirements(self, python: Python, extra: str = "") -> Iterator[Requirement]:
        for line in self.metadata.get("requires_dist", []):
            with suppress(ValueError):  # Inspection reports it.
                wanted = Requirement(line)
                if not wanted.marker or wanted.marker.evaluate({**python.markers, "extra": extra}):
                    yield wanted


def is_for_any_platform(name: WheelName) -> bool:
    return any(tag.platform == "any" for tag in name.tags)


def platform_of(machine: Machine) -> Platform:
    """Describe the machine as the platform tag of a wheel built on it would."""
    output = machine.run(["sh", "-c", _DESCRIBE_MACHINE]).output
    words = output.partition("machine:")[2].partition("\n")[0].split()
    if len(words) != 2:
        raise MachineError(f"`uname -sm` failed: {output.strip()}", "Install sh and coreutils.")
    processors = (architecture(words[1]),)
    if words[0] == "Darwin":
        return Platform(" ".join(words), "macosx", "macos", processors)
    family = "musllinux" if "musl libc" in output else "manylinux"
    return Platform(" ".join(words), family, "linux", processors)


def runs_on(name: WheelName, here: Platform) -> bool:
    """Compare the system, the C library and the processor. The installer judges their versions."""
    return is_for_any_platform(name) or any(
        platform.system == here.system
        and platform.family in (here.family, "linux")
        and here.architectures[0] in platform.architectures
        for platform in platforms_of(name.tags)
    )


@dataclass(frozen=True)
class WheelSet:
    wheels: Sequence[Wheel]
    machine: Machine
    here: Platform

    def siblings(self, wheel: Wheel, python: Python) -> dict[str, Wheel]:
        """Choose a wheel of each other project for this Python, of `wheel`'s version if any is."""

        def rank(other: Wheel) -> tuple[bool, Version, int]:
            version = other.name.version
            return version == wheel.name.version, Version(version), -len(other.series)

        return {
            other.name.project: other
            for other in sorted(self.wheels, key=rank)
            if other.name.project != wheel.name.project
            and runs_on(other.name, self.here)
            and other.allows(python)
        }

    def lacking_sibling(self, wheel: Wheel, python: Python) -> str | None:
        """Name a project that `wheel` needs, and that this build made only for other machines."""
        siblings, needed = self.siblings(wheel, python), [wheel]
        built = {other.name.project for other in self.wheels} - {wheel.name.project}
        for needy in needed:
            for project in (canonicalize_name(r.name) for r in needy.requirements(python)):
                if project in built and project not in siblings:
                    return project
                if project in built and siblings[project] not in needed:
                    needed.append(siblings[project])
        return None

    def python_for(self, wheel: Wheel) -> Python:
        """Choose a Python from the wheel's tags: tfci's own version, or else the newest."""
        own = "{}.{}".format(*sys.version_info)
        order = wheel.series[::-1]
        order.sort(key=lambda series: (series != own, series.endswith("t")))
        fallback = None
        for python in wheel.pythons(order, self.machine):
            if not self.lacking_sibling(wheel, python):
                return python
            fallback = fallback or python
        if fallback:
            return fallback
        wanted = wheel.series[0] if len(wheel.series) == 1 else ""
        raise MachineError(
            f"{wheel.path.name} needs Python "
            f"{wanted or wheel.metadata.get('requires_python') or f'>={wheel.series[0]}'}, "
            "and no such Python works here.",
            f"Install it so that `python{wanted or '3.N'}` runs, or check this wheel with "
            "`tfci inspect`.",
        )

    def oldest_and_newest(self, wheel: Wheel) -> set[Python]:
        """Find the oldest and newest Python at hand that the wheel and its siblings allow."""
        usual = [s for s in wheel.series if not s.endswith("t")] or wheel.series
        ends = set()
        for order in (usual, usual[::-1]):
            for python in wheel.pythons(order, self.machine):
                if not self.lacking_sibling(wheel, python):
                    ends.add(python)
                    break
        return ends
