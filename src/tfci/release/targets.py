"""What a wheel's name says: its project, its version, and the Pythons and platforms it serves."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from packaging.tags import Tag
from packaging.utils import parse_wheel_filename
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

    def covers(self, other: "Target") -> bool:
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
class WheelName:
    file: str
    project: str
    version: Version
    tags: frozenset[Tag]

    @property
    def targets(self) -> set[Target]:
        return {Target(_python(tag), where) for tag in self.tags for where in _platforms(tag)}


def wheel_named(file: str) -> WheelName | None:
    """None for anything but a well-named wheel at the top of a folder."""
    try:
        project, version, _, tags = parse_wheel_filename(file)
    except ValueError:
        return None
    return None if "/" in file else WheelName(file, project, version, tags)


def wheels_among(files: Iterable[str]) -> list[WheelName]:
    return [wheel for wheel in map(wheel_named, files) if wheel]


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


def _platforms(tag: Tag) -> list[str]:
    platform = parse_platform(tag.platform)
    if not platform or tag.platform == "win32":
        return [tag.platform]
    system = platform.family if platform.family == "musllinux" else platform.system
    return [f"{system}-{name.replace('aarch64', 'arm64')}" for name in platform.architectures]
