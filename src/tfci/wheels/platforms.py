"""What a wheel's platform tag promises about the machines that will install it."""

import re
from dataclasses import dataclass
from typing import Literal

from tfci.wheels.binaries.binary import Format, Version

ARCHITECTURE_ALIASES = {
    "amd64": "x86_64",
    "x64": "x86_64",
    "arm64": "aarch64",
    "armv6l": "armv7l",
    "armv8l": "armv7l",
    "i386": "i686",
    "x86": "i686",
}
_FORMATS: dict[str, Format] = {"linux": "ELF", "macos": "Mach-O", "windows": "PE"}
_MACOS_GROUPS = {"universal2": ("x86_64", "aarch64"), "intel": ("x86_64",)}
_OLD_MANYLINUX = {"1": (2, 5), "2010": (2, 12), "2014": (2, 17)}

_LINUX_LIBRARIES = re.compile(
    r"(ld-linux.*|ld64|ld-musl-.*|libc\.musl-.*|lib(c|m|mvec|dl|rt|anl|nsl|util|pthread|resolv"
    r"|gcc_s|stdc\+\+|atomic|z|expat|X11|Xext|Xrender|ICE|SM|GL|g(lib|object|thread)-2\.0))"
    r"\.so(\.\d)?"
)


@dataclass(frozen=True)
class Platform:
    tag: str
    family: str
    """The tag's first word, less any number: manylinux, musllinux, linux, macosx or win."""
    system: Literal["linux", "macos", "windows"]
    architectures: tuple[str, ...]
    glibc: Version | None = None
    """The oldest glibc that must do: empty where there is none, and None for no promise."""
    macos: Version = ()

    @property
    def format(self) -> Format:
        return _FORMATS[self.system]


def parse_platform(tag: str) -> Platform | None:
    """Read a platform tag. Return None for `any`, and for systems that tfci does not know."""
    if found := re.fullmatch(r"((?:many|musl)?linux)(1|2010|2014|_(\d+)_(\d+))?_(.+)", tag):
        family, old_name, major, minor, processor = found.groups()
        number = (int(major), int(minor)) if major else _OLD_MANYLINUX.get(old_name)
        glibc = () if family == "musllinux" else number
        return Platform(tag, family, "linux", (architecture(processor),), glibc)
    if found := re.fullmatch(r"macosx_(\d+)_(\d+)_(.+)", tag):
        processors = _MACOS_GROUPS.get(found[3], (architecture(found[3]),))
        return Platform(tag, "macosx", "macos", processors, macos=(int(found[1]), int(found[2])))
    if found := re.fullmatch(r"win(?:32|_(.+))", tag):
        return Platform(tag, "win", "windows", (architecture(found[1] or "i686"),))
    return None


def architecture(name: str) -> str:
    return ARCHITECTURE_ALIASES.get(name, name)


def is_system_library(name: str) -> bool:
    """Whether every Linux or macOS machine can be expected to have this needed library."""
    return bool(_LINUX_LIBRARIES.fullmatch(name)) or name.startswith(("/usr/lib/", "/System/"))
