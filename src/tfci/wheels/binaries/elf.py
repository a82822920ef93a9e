"""An ELF file as the dynamic loader sees it, through its segments."""

import re
import struct
from collections.abc import Iterator
from functools import cached_property
from itertools import islice, takewhile
from math import gcd
from typing import NamedTuple

from tfci.wheels.binaries.binary import Binary
from tfci.wheels.binaries.image import Damaged, Image, text

MAGIC = b"\x7fELF"
ET_EXEC, ET_DYN = 2, 3
PT_LOAD, PT_DYNAMIC, PT_INTERP = 1, 2, 3
PT_GNU_STACK, PT_GNU_PROPERTY = 0x6474E551, 0x6474E553
PF_X = 1
DT_NEEDED, DT_SONAME, DT_RPATH, DT_RUNPATH = 1, 14, 15, 29
DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_RELR, DT_GNU_HASH = 4, 5, 6, 10, 36, 0x6FFFFEF5
DT_FLAGS_1, DT_VERNEED, DT_VERNEEDNUM = 0x6FFFFFFB, 0x6FFFFFFE, 0x6FFFFFFF
DF_1_PIE = 0x08000000
NAMING_TAGS = (DT_NEEDED, DT_SONAME, DT_RPATH, DT_RUNPATH)

_MOST_ENTRIES = 4096
# GNU_PROPERTY_X86_ISA_1_NEEDED and the size of its value, which has a bit for each level.
_X86_LEVEL_PROPERTY = struct.pack("<II", 0xC0008002, 4)
_ARCHITECTURES = {
    (3, 32, "<"): "i686",
    (21, 64, "<"): "ppc64le",
    (21, 64, ">"): "ppc64",
    (22, 64, ">"): "s390x",
    (40, 32, "<"): "armv7l",
    (62, 64, "<"): "x86_64",
    (183, 64, "<"): "aarch64",
    (243, 64, "<"): "riscv64",
    (258, 64, "<"): "loongarch64",
}


class Header(NamedTuple):
    ident: bytes
    type: int
    machine: int
    version: int
    entry: int
    segments_at: int
    sections_at: int
    flags: int
    size: int
    segment_size: int
    segment_count: int
    section_size: int
    section_count: int
    names_section: int


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    size: int
    memory_size: int
    alignment: int


class Layout:
    """The `struct` formats for one word size and byte order."""

    def __init__(self, bits: int, order: str) -> None:
        self.bits, self.order = bits, order
        word = "Q" if bits == 64 else "I"
        self.header = f"{order}16sHHI3{word}I6H"
        self.segment = f"{order}II6{word}"
        self.section = f"{order}II4{word}II2{word}"
        self.tag = f"{order}2{word}"
        # name, bytes that end with binding and visibility, section, remaining bytes
        self.symbol = f"{order}I2sH16s" if bits == 64 else f"{order}I10sH0s"
        self.symbol_section_at = 6 if bits == 64 else 14
        # version, count, library, distance to its first version, distance to the next
        self.version_need = f"{order}HHIII"
        # hash, flags, index, name, distance to the next
        self.version = f"{order}IHHII"
        self.segment_fields = list(Segment._fields)
        if bits == 32:
            self.segment_fields.insert(6, self.segment_fields.pop(1))


class Elf:
    def __init__(self, image: Image) -> None:
        self.image = image
        word_size, byte_order = image.read(4, 2)
        if word_size not in (1, 2) or byte_order not in (1, 2):
            raise Damaged("its word size or byte order is invalid")
        self.layout = Layout(32 * word_size, "<" if byte_order == 1 else ">")
        self.header = Header(*image.unpack(self.layout.header, 0))

    @property
    def architectures(self) -> tuple[str, ...]:
        name = _ARCHITECTURES.get((self.header.machine, self.layout.bits, self.layout.order))
        return (name,) if name and self.header.type in (ET_EXEC, ET_DYN) else ()

    @cached_property
    def segments(self) -> list[Segment]:
        header, layout = self.header, self.layout
        if header.segment_count and header.segment_size != struct.calcsize(layout.segment):
            raise Damaged("its program headers have the wrong size")
        rows = self.image.table(layout.segment, header.segments_at, header.segment_count)
        return [Segment(**dict(zip(layout.segment_fields, row, strict=True))) for row in rows]

    def segment(self, kind: int) -> Segment | None:
        return next((segment for segment in self.segments if segment.type == kind), None)

    @cached_property
    def tags(self) -> list[tuple[int, int]]:
        if not (dynamic := self.segment(PT_DYNAMIC)):
            return []
        count = dynamic.size // struct.calcsize(self.layout.tag)
        rows = self.image.table(self.layout.tag, dynamic.offset, min(count, _MOST_ENTRIES))
        tags = list(takewhile(lambda row: row[0], rows))
        if count and len(tags) == min(count, _MOST_ENTRIES):
            raise Damaged("its dynamic table has no end")
        return tags

    def value(self, wanted: int) -> int:
        return next((value for tag, value in self.tags if tag == wanted), 0)

    def offset_of(self, tag: int) -> int:
        """Find in the file the table whose address a dynamic tag gives."""
        address = self.value(tag)
        for segment in self.segments:
            if segment.type == PT_LOAD and 0 <= address - segment.address < segment.size:
                return segment.offset + address - segment.address
        raise Damaged("its dynamic table points outside the file")

    @cached_property
    def strings_at(self) -> int:
        return self.offset_of(DT_STRTAB)

    def string(self, index: int) -> bytes:
        return self.image.string(self.strings_at + index)

    @cached_property
    def names(self) -> list[tuple[int, bytes]]:
        """Read the dynamic tags that name libraries and search paths, in order."""
        return [(tag, self.string(value)) for tag, value in self.tags if tag in NAMING_TAGS]

    @cached_property
    def version_needs(self) -> list[tuple[bytes, bytes]]:
        """List each symbol version that the file needs, with the library that must define it."""
        needs = list(islice(self._version_needs(), _MOST_ENTRIES))
        if len(needs) == _MOST_ENTRIES:
            raise Damaged("its table of symbol versions has no end")
        return needs

    def _version_needs(self) -> Iterator[tuple[bytes, bytes]]:
        libraries = self.value(DT_VERNEEDNUM)
        at = self.offset_of(DT_VERNEED) if libraries else 0
        for _ in range(libraries):
            _, count, library, to_version, to_next = self.image.unpack(self.layout.version_need, at)
            if not count:
                raise Damaged("its table of symbol versions has an empty entry")
            for _ in range(count):
                *_, name, step = self.image.unpack(self.layout.version, at + to_version)
                yield self.string(library), self.string(name)
                to_version += step
            at += to_next


def describe(elf: Elf) -> Binary:
    header = elf.header
    elf.image.require(header.sections_at, header.section_count * header.section_size)
    for segment in elf.segments:
        elf.image.require(segment.offset, segment.size)

    def named(*tags: int) -> list[str]:
        return [text(name) for tag, name in elf.names if tag in tags]

    is_program = elf.segment(PT_INTERP) or elf.value(DT_FLAGS_1) & DF_1_PIE
    # libgcc_s defines a GLIBC_2.0 of its own, also where it is built for musl.
    from_glibc = (v for library, v in elf.version_needs if not library.startswith(b"libgcc_s"))
    versions = (re.fullmatch(rb"GLIBC_(\d{1,4})\.(\d{1,4}).*", v) for v in from_glibc)
    # The loader ignores RPATH in a file that has RUNPATH.
    search_paths = ":".join(named(DT_RUNPATH) or named(DT_RPATH)).split(":")
    return Binary(
        "ELF",
        elf.architectures,
        is_library=header.type == ET_DYN and bool(elf.tags) and not is_program,
        soname="".join(named(DT_SONAME)),
        needed=tuple(named(DT_NEEDED)),
        search_paths=tuple(dict.fromkeys(filter(None, search_paths))),
        has_runpath=bool(named(DT_RUNPATH)),
        version_needs=tuple((text(library), text(name)) for library, name in elf.version_needs),
        glibc=max(((int(found[1]), int(found[2])) for found in versions if found), default=()),
        has_packed_relocations=bool(elf.value(DT_RELR)),
        x86_level=_x86_level(elf),
        largest_page=_largest_page(elf),
        executable_stack=_wants_executable_stack(elf),
    )


def _x86_level(elf: Elf) -> int:
    if elf.architectures != ("x86_64",) or not (note := elf.segment(PT_GNU_PROPERTY)):
        return 1
    levels = elf.image.read(note.offset, note.size).partition(_X86_LEVEL_PROPERTY)[2][:4]
    return max(1, int.from_bytes(levels, "little").bit_length())


def _largest_page(elf: Elf) -> int:
    """Return the largest page size with which the file can be mapped.

    It must divide each segment's alignment, and its address less its file offset.
    """
    loaded = (segment for segment in elf.segments if segment.type == PT_LOAD)
    return gcd(*(gcd(segment.alignment, segment.address - segment.offset) for segment in loaded))


def _wants_executable_stack(elf: Elf) -> bool:
    if stack := elf.segment(PT_GNU_STACK):
        return bool(stack.flags & PF_X)
    # On these architectures glibc makes the stack executable when PT_GNU_STACK is missing.
    return elf.architectures in (("x86_64",), ("i686",))
