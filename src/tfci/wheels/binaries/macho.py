"""Mach-O files, thin and universal."""

from collections.abc import Iterable, Iterator
from itertools import compress

from tfci.wheels.binaries.binary import Binary, Symbols, Version
from tfci.wheels.binaries.image import Damaged, Image, text

_THIN_HEADER_SIZES = {b"\xce\xfa\xed\xfe": 28, b"\xcf\xfa\xed\xfe": 32}
_FAT_ROWS = {b"\xca\xfe\xba\xbe": ">I4xII4x", b"\xca\xfe\xba\xbf": ">I4xQQ8x"}
# A Java class starts as a universal binary does, with its version, 45 or more, as the count.
_MOST_SLICES = 30
_MOST_COMMANDS = 4096

_ARCHITECTURES = {7: "i686", 0x0100_0007: "x86_64", 0x0100_000C: "aarch64"}
_EXECUTABLE, _DYLIB, _BUNDLE = 2, 6, 8
_LOAD_DYLIB, _ID_DYLIB, _SEGMENT_64, _VERSION_MIN_MACOS, _BUILD_VERSION = 12, 13, 25, 36, 50
_RPATH, _REEXPORT_DYLIB = 0x8000_001C, 0x8000_001F
_SYMTAB, _DYSYMTAB = 2, 11
_MACOS = 1
_WEAK_IMPORT = 0x40


def is_macho(head: bytes) -> bool:
    if head[:4] in _FAT_ROWS:
        return 0 < int.from_bytes(head[4:8]) <= _MOST_SLICES
    return head[:4] in _THIN_HEADER_SIZES


def _slices(image: Image) -> list[tuple[int, ...]]:
    """List each architecture's processor type, offset and size."""
    if row := _FAT_ROWS.get(image.read(0, 4)):
        return list(image.table(row, 8, image.unpack(">I", 4)[0]))
    return [(image.unpack("<I", 4)[0], 0, image.size)]


def architectures(image: Image) -> tuple[str, ...]:
    return tuple(_ARCHITECTURES[cpu] for cpu, _, _ in _slices(image) if cpu in _ARCHITECTURES)


def _commands(image: Image, start: int) -> Iterator[tuple[int, int]]:
    at = start + _THIN_HEADER_SIZES[image.read(start, 4)]
    (count,) = image.unpack("<I", start + 16)
    for _ in range(count):
        kind, size = image.unpack("<II", at)
        if size < 8 or count > _MOST_COMMANDS:
            raise Damaged("its load commands are corrupt")
        yield kind, at
        at += size


def describe(image: Image) -> Binary:
    kinds: dict[str, int] = {}
    macos: dict[str, Version] = {}
    names: dict[int, list[str]] = {_LOAD_DYLIB: [], _REEXPORT_DYLIB: [], _ID_DYLIB: [], _RPATH: []}
    last_slice = None
    for cpu, start, size in _slices(image):
        image.require(start, size)
        if cpu not in _ARCHITECTURES or image.read(start, 4) not in _THIN_HEADER_SIZES:
            continue  # Such as a static library inside a universal file.
        (kind,) = image.unpack("<I", start + 12)
        if kind not in (_EXECUTABLE, _DYLIB, _BUNDLE):
            continue
        kinds[_ARCHITECTURES[cpu]], last_slice = kind, start
        for command, at in _commands(image, start):
            if command in names:
                names[command].append(text(image.string(at + image.unpack("<I", at + 8)[0])))
            elif command == _SEGMENT_64:
                offset, length = image.unpack("<QQ", at + 40)
                image.require(start + offset, length)
            elif version := _oldest_macos(image, command, at):
                macos[_ARCHITECTURES[cpu]] = version
    return Binary(
        "Mach-O",
        tuple(kinds),
        is_library=_EXECUTABLE not in kinds.values(),
        soname=next(iter(names[_ID_DYLIB]), ""),
        needed=tuple(dict.fromkeys(names[_LOAD_DYLIB] + names[_REEXPORT_DYLIB])),
        search_paths=tuple(dict.fromkeys(names[_RPATH])),
        # Slices are built from one source, so one of them stands for all.
        symbols=Symbols() if last_slice is None else _symbols(image, last_slice),
        macos=macos,
    )


def _symbols(image: Image, start: int) -> Symbols:
    commands = dict(_commands(image, start))
    if _SYMTAB not in commands or _DYSYMTAB not in commands:
        return Symbols()
    table_at, strings_at = image.unpack("<I4xI", commands[_SYMTAB] + 8)
    first_export, exports, first_import, imports = image.unpack("<4I", commands[_DYSYMTAB] + 16)
    row_size = 16 if _THIN_HEADER_SIZES[image.read(start, 4)] == 32 else 12

    def column(field: str, at: int, first: int, count: int) -> Iterable[int]:
        return image.column(field, at, row_size, start + table_at + first * row_size, count)

    def c_names(indexes: Iterable[int]) -> list[bytes]:
        names = image.c_names(start + strings_at, indexes, b"__Z")
        return [name.removeprefix(b"_") for name in names.values()]

    is_required = (not flags & _WEAK_IMPORT for flags in column("<H", 6, first_import, imports))
    required = compress(column("<I", 0, first_import, imports), is_required)
    return Symbols.of(c_names(column("<I", 0, first_export, exports)), exports, c_names(required))


def _oldest_macos(image: Image, command: int, at: int) -> Version:
    if command == _BUILD_VERSION and image.unpack("<I", at + 8) == (_MACOS,):
        at += 4
    elif command != _VERSION_MIN_MACOS:
        return ()
    minor, major = image.unpack("<xBH", at + 8)
    return major, minor
