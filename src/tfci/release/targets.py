"""What a distribution's name says: its project, its version, and its Pythons and platforms."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from packaging.tags import Tag
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from tfci.wheels.platforms import parse_platform

ANY = "any"


@dataclass(frozen=True)
class Target:
    """One cell of a release's table. A newer glibc or macOS is still the same platform."""

    python: str
    """`3.11`, `3.13t`, `3.9+` for the stable ABI, another interpreter's tag, or `any`."""
    platform: str
    """`linux-x86_64`, `macos-arm64`, `windows-x86_64` and the like, or `any`."""

    def __str__(self) -> str:
        return f"Python {self.python} on {self.platform}"

    def fills(self, cell: "Target") -> bool:
        """Say whether such a wheel counts for the cell. A pure one does not for a platform's."""
        return self.covers(cell) and self.platform == cell.platform

    def covers(self, other: "Target") -> bool:
        """Say whether such a wheel installs there."""
        is_later = (
            self.python.endswith("+")
            and re.fullmatch(r"[\d.]+\+?", other.python) is not None
            and python_order(self.python)[0] <= python_order(other.python)[0]
        )
        python_fits = is_later or self.python in (ANY, other.python)
        return python_fits and self.platform in (ANY, other.platform)


def python_order(python: str) -> tuple[list[int], str]:
    return [int(number) for number in re.findall(r"\d+", python)], python


@dataclass(frozen=True)
class DistName:
    file: str
    project: str
    version: Version
    tags: frozenset[Tag]
    """Empty for a source distribution."""

    @property
    def is_wheel(self) -> bool:
        return bool(self.tags)

    @cached_property
    def targets(self) -> set[Target]:
        return targets_of(self.tags)


def dist_named(file: str) -> DistName | None:
    """Read the name of a wheel or a source distribution that lies at the top of a folder."""
    if "/" in file:
        return None
    try:
        if file.endswith(".tar.gz"):
            return DistName(file, *parse_sdist_filename(file), frozenset())
        project, version, _, tags = parse_wheel_filename(file)
    except ValueError:
        return None
    return DistName(file, project, version, tags)


def dists_among(files: Iterable[str]) -> list[DistName]:
    return [dist for dist in map(dist_named, files) if dist]


def wheels_among(files: Iterable[str]) -> list[DistName]:
    return [dist for dist in dists_among(files) if dist.is_wheel]


def versions_among(files: Collection[str]) -> set[Version]:
    """Go by the wheels where there are any, as other archives can be named like an sdist."""
    return {dist.version for dist in wheels_among(files) or dists_among(files)}


def targets_of(tags: Iterable[Tag]) -> set[Target]:
    return {Target(_python(tag), where) for tag in tags for where in platforms_of(tag.platform)}


def _python(tag: Tag) -> str:
    match = re.fullmatch(r"(cp|py)(\d)(\d*)", tag.interpreter)
    if not match:
        return tag.interpreter
    kind, major, minor = match.groups()
    if not minor:
        return ANY
    if kind == "py" or tag.abi == "abi3":
        return f"{major}.{minor}+"
    return f"{major}.{minor}{'t' if tag.abi.endswith('t') else ''}"


def platforms_of(tag: str) -> list[str]:
    platform = parse_platform(tag)
    if not platform or tag == "win32":
        return [tag]
    system = platform.family if platform.family == "musllinux" else platform.system
    return [f"{system}-{name.replace('aarch64', 'arm64')}" for name in platform.architectures]
