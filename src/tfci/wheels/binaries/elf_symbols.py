"""The dynamic symbols of an ELF file."""

import struct
from collections.abc import Iterator
from itertools import chain, compress
from operator import not_
from typing import NamedTuple

from tfci.wheels.binaries.binary import Symbols, init_names
from tfci.wheels.binaries.elf import DT_GNU_HASH, DT_HASH, DT_STRSZ, DT_SYMTAB, Elf
from tfci.wheels.binaries.image import MOST_SYMBOLS

_GLOBAL = 1
_MANGLED = b"_Z"
# Past this many symbols, looking up every name takes long enough to slow `tfci repair`.
_LARGE_TABLE = 2**15


class Symbol(NamedTuple):
    name: bytes
    fields: tuple[bytes, int, bytes]
    """The rest of the row, as in Layout.symbol."""

    @property
    def is_defined(self) -> bool:
        return self.fields[1] != 0

    @property
    def is_required(self) -> bool:
        return not self.is_defined and self.fields[0][-2] >> 4 == _GLOBAL


class Place(NamedTuple):
    offset: int
    rows: int


class SymbolTable(NamedTuple):
    place: Place
    c_symbols: list[Symbol]
    defined_count: int

    def describe(self) -> Symbols:
        exports = [symbol.name for symbol in self.c_symbols if symbol.is_defined]
        imports = (symbol.name for symbol in self.c_symbols if symbol.is_required)
        return Symbols.of(exports, self.defined_count, imports)


def find_symbols(elf: Elf) -> Place:
    """Find the table as the loader does. Only a hash table records where it ends."""
    image, order = elf.image, elf.layout.order
    if elf.value(DT_GNU_HASH):
        at = elf.offset_of(DT_GNU_HASH)
        buckets, first_hashed, filters = image.unpack(f"{order}3I", at)
        at += 16 + filters * elf.layout.bits // 8
        last = max(image.column(f"{order}I", 0, 4, at, buckets), default=0)
        # The last bucket's chain ends at the last symbol, whose hash has its lowest bit set.
        hashes_at = at + 4 * (buckets - first_hashed)
        while first_hashed <= last < MOST_SYMBOLS:
            if image.unpack(f"{order}I", hashes_at + 4 * last)[0] & 1:
                break
            last += 1
        return Place(elf.offset_of(DT_SYMTAB), max(first_hashed, last + 1))
    if elf.value(DT_HASH):
        counts = f"{order}2Q" if elf.architectures == ("s390x",) else f"{order}2I"
        return Place(elf.offset_of(DT_SYMTAB), image.unpack(counts, elf.offset_of(DT_HASH))[1])
    return Place(0, 0)


def read_symbols(elf: Elf, place: Place, filename: str, all_exports: bool) -> SymbolTable:
    if not place.rows:
        return SymbolTable(place, [], 0)
    image, layout = elf.image, elf.layout
    size = struct.calcsize(layout.symbol)
    indexes = image.column(f"{layout.order}I", 0, size, *place)
    sections = image.column(f"{layout.order}H", layout.symbol_section_at, size, *place)
    if all_exports or place.rows <= _LARGE_TABLE:
        names = image.c_names(elf.strings_at, indexes, _MANGLED)
    else:
        wanted = chain(compress(indexes, map(not_, sections)), _find_init_names(elf, filename))
        names = image.c_names(elf.strings_at, wanted, _MANGLED)
    c_symbols = []
    for row in compress(range(place.rows), map(names.__contains__, indexes)):
        index, before, section, after = image.unpack(layout.symbol, place.offset + row * size)
        c_symbols.append(Symbol(names[index], (before, section, after)))
    return SymbolTable(place, c_symbols, place.rows - sections.count(0))


def _find_init_names(elf: Elf, filename: str) -> Iterator[int]:
    """Search the string table, which is far quicker than looking up each exported name."""
    module = filename.partition(".")[0].encode()
    names = [name.encode() for name in init_names(filename)]
    for at in elf.image.find_all(module + b"\0", elf.strings_at, elf.value(DT_STRSZ)):
        for name in names:
            start = at + len(module) - len(name)
            if start >= 0 and elf.image.read(elf.strings_at + start, len(name)) == name:
                yield start
