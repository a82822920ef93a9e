"""What is known of a binary of any format, once it has been read."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from tfci.wheels.binaries.image import text

if TYPE_CHECKING:
    from tfci.wheels.binaries.outline import Outline

Format = Literal["ELF", "Mach-O", "PE"]
Version = tuple[int, ...]

_INIT_PREFIXES = ("PyInit_", "PyModExport_", "_cffi_pypyinit_", "init")


class Symbols(NamedTuple):
    c_exports: frozenset[str] = frozenset()
    """Of a very large ELF library, only its init function, unless `all_exports` was asked for."""
    cpp_export_count: int = 0
    python_imports: frozenset[str] = frozenset()
    """The names in Python's C API that it cannot load without."""

    @classmethod
    def of(cls, c_exports: list[bytes], export_count: int, imports: Iterable[bytes]) -> "Symbols":
        return cls(
            frozenset(map(text, filter(None, c_exports))),
            export_count - len(c_exports),
            frozenset(text(name) for name in imports if name.startswith((b"Py", b"_Py"))),
        )


@dataclass(frozen=True)
class Binary:
    format: Format
    architectures: tuple[str, ...] = ()
    """As wheel tags spell them. Empty for what no host processor loads: objects and GPU code."""
    is_library: bool = False
    defines_module: bool = False
    """Whether it exports the init function of a Python module with its file's name."""
    soname: str = ""
    needed: tuple[str, ...] = ()
    search_paths: tuple[str, ...] = ()
    has_runpath: bool = False
    """Whether the search paths are an ELF RUNPATH, which the libraries it loads do not inherit."""
    symbols: Symbols = field(default_factory=Symbols)
    version_needs: tuple[tuple[str, str], ...] = ()
    """Pairs of a library and a symbol version that it must define."""
    glibc: Version = ()
    has_packed_relocations: bool = False
    x86_level: int = 1
    largest_page: int = 0
    """The largest memory page with which its segments can be mapped, or 0 if it has none."""
    macos: Mapping[str, Version] = field(default_factory=dict)
    """The oldest macOS that it runs on, for each architecture."""
    executable_stack: bool = False
    outline: "Outline | None" = None
    """Only for an ELF file that is regular in every way."""
    damage: str = ""


def init_names(filename: str) -> set[str]:
    """Name the functions that would make this file a Python extension."""
    module = filename.partition(".")[0]
    return {prefix + module for prefix in _INIT_PREFIXES if module}


def dotted(version: Version) -> str:
    return ".".join(map(str, version))
