"""What a wheel's platform tag promises about the machines that will install it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from packaging.tags import Tag

from tfci.wheels.binaries.binary import Binary, Format, Version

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
_FIRST_ARM_MACOS = (11, 0)
_OLD_MANYLINUX = {"1": (2, 5), "2010": (2, 12), "2014": (2, 17)}

_LINUX_LIBRARIES = re.compile(
    r"(ld-linux.*|ld64|ld-musl-.*|libc\.musl-.*|lib(c|m|mvec|dl|rt|anl|nsl|util|pthread|resolv"
    r"|gcc_s|stdc\+\+|atomic|z|expat|X11|Xext|Xrender|ICE|SM|GL|g(lib|object|thread)-2\.0))"
    r"\.so(\.\d)?"
)
# musl's loader itself provides libc, libm, libdl, librt, libutil, libpthread and libxnet.
# The musllinux tags allow libz too, but no C++ runtime.
_MUSL_LIBRARIES = re.compile(
    r"(ld-musl-.*|libc\.musl-.*|lib(c|m|dl|rt|util|pthread|xnet|z))\.so(\.\d)?"
)
_WINDOWS_LIBRARIES = re.compile(
    r"((api|ext)-ms-.*|python\d+t?|libpypy.*|dxcore|icu"
    # The Visual C++ Redistributable. It has no debug runtimes, and not LLVM's libomp140.
    r"|(vcruntime|msvcp|concrt|vcomp|vcamp|vccorlib|mfc)140"
    r"(u|_\d|_atomic_wait|_codecvt_ids|_threads)?)\.dll"
)
_DRIVERS = re.compile(
    r"(lib)?(cuda|nvcuda|nvcuvid|nvidia-[\w-]+|nvml|nvapi64|nvEncodeAPI64|OpenCL|vulkan(-1)?"
    r"|EGL|GLESv2|GLX|OpenGL|ze_loader|amdhip64(_\d)?|hsa-runtime64)\.(so(\.\d)?|dll)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Platform:
    tag: str
    family: str
    """The tag's first word, less any number: manylinux, musllinux, linux, macosx or win."""
    system: Literal["linux", "macos", "windows"]
    architectures: tuple[str, ...]
    glibc: Version | None = None
    """The oldest glibc that it supports: empty for musl, and None if the tag names none."""
    macos: Version = ()

    @property
    def format(self) -> Format:
        return _FORMATS[self.system]

    def oldest_macos(self, processor: str) -> Version:
        return max(self.macos, _FIRST_ARM_MACOS if processor == "aarch64" else ())

    def native(self, binaries: Mapping[str, Binary]) -> dict[str, Binary]:
        """Select the binaries that this platform can load."""
        return {
            name: binary
            for name, binary in binaries.items()
            if binary.format == self.format and set(binary.architectures) & set(self.architectures)
        }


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


def platforms_of(tags: Iterable[Tag]) -> list[Platform]:
    """List the known platforms among a wheel's tags, with a bare `linux` last."""
    names = sorted({tag.platform for tag in tags})
    return sorted(filter(None, map(parse_platform, names)), key=lambda p: p.family == "linux")


def architecture(name: str) -> str:
    return ARCHITECTURE_ALIASES.get(name, name)


def is_system_library(name: str) -> bool:
    """Whether every Linux or macOS machine can be expected to have this needed library."""
    return bool(_LINUX_LIBRARIES.fullmatch(name)) or name.startswith(("/usr/lib/", "/System/"))


def is_provided_by_machine(library: str, platform: Platform) -> bool:
    """Whether the system has this library, or a driver for the hardware that it serves does."""
    if _DRIVERS.fullmatch(library):
        return True
    if platform.family == "musllinux":
        return bool(_MUSL_LIBRARIES.fullmatch(library))
    return _is_windows_dll(library) if platform.system == "windows" else is_system_library(library)


def _is_windows_dll(library: str) -> bool:
    from delvewheel._dll_list import ignore_names  # What Windows' installation discs hold.

    name = library.lower()
    return bool(_WINDOWS_LIBRARIES.fullmatch(name)) or any(name in s for s in ignore_names.values())
