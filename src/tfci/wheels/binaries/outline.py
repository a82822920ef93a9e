"""An ELF file as auditwheel sees it, through its sections."""

import struct
from dataclasses import dataclass
from typing import NamedTuple

from tfci.wheels.binaries.binary import init_names
from tfci.wheels.binaries.elf import (
    DT_STRSZ,
    DT_VERNEED,
    DT_VERNEEDNUM,
    PT_DYNAMIC,
    PT_INTERP,
    Elf,
    Header,
    Layout,
)
from tfci.wheels.binaries.elf_symbols import Place, Symbol, SymbolTable, read_symbols
from tfci.wheels.binaries.image import Damaged

__all__ = ["Outline", "Section", "Symbol", "read_outline"]

PROGBITS, SYMTAB, STRTAB, HASH, DYNAMIC, NOTE, NOBITS, DYNSYM = 1, 2, 3, 5, 6, 7, 8, 11
GNU_HASH, VERDEF, VERNEED, VERSYM = 0x6FFFFFF6, 0x6FFFFFFD, 0x6FFFFFFE, 0x6FFFFFFF

_KNOWN_BY_NAME = {DYNAMIC: b".dynamic", DYNSYM: b".dynsym", VERNEED: b".gnu.version_r"}
_LINKS_TO = {
    **dict.fromkeys((SYMTAB, DYNSYM, DYNAMIC, VERDEF, VERNEED), STRTAB),
    **dict.fromkeys((HASH, GNU_HASH, VERSYM), DYNSYM),
}
_RELOCATION_WORDS = {4: 3, 9: 2, 19: 1}  # RELA, REL and RELR
_COMPRESSED = 0x800
_MOST_NOTE_BYTES = 2**20
_MOST_SYMBOLS = 2**16


class Section(NamedTuple):
    name: int = 0
    type: int = 0
    flags: int = 0
    address: int = 0
    offset: int = 0
    size: int = 0
    link: int = 0
    info: int = 0
    alignment: int = 0
    entry_size: int = 0


@dataclass(frozen=True)
class Outline:
    """All that auditwheel reads of a file."""

    layout: Layout
    header: Header
    interpreter: bytes | None
    notes: list[tuple[bytes, bytes]]
    """The name and content of each note section."""
    names: list[tuple[int, bytes]]
    version_needs: list[tuple[bytes, bytes]]
    symbols: list[Symbol]
    """Its C imports and its module's init function, after the null symbol of any dynamic file."""


def read_outline(elf: Elf, table: SymbolTable, filename: str) -> Outline:
    sections, segment = _Sections(elf), elf.segment(PT_INTERP)
    return Outline(
        elf.layout,
        elf.header,
        elf.image.string(segment.offset) if segment else None,
        sections.notes(),
        elf.names,
        elf.version_needs,
        sections.audited_symbols(table, filename),
    )


class _Sections:
    """Raises Damaged unless the sections are regular, and agree with the segments."""

    def __init__(self, elf: Elf) -> None:
        self._elf = elf
        header, layout = elf.header, elf.layout
        _expect(header.sections_at > 0 and header.names_section < header.section_count)
        _expect(header.section_size == struct.calcsize(layout.section))
        rows = elf.image.table(layout.section, header.sections_at, header.section_count)
        self._all = [Section(*row) for row in rows]
        names = self._all[header.names_section]
        _expect(names.type == STRTAB)
        self._named = [(elf.image.string(names.offset + s.name), s) for s in self._all]
        for name, section in self._named:
            self._check(name, section)
        self._check_against_segments()

    def _check(self, name: bytes, section: Section) -> None:
        if section.type != NOBITS:
            self._elf.image.require(section.offset, section.size)
        if section.type in _LINKS_TO:
            _expect(section.link < len(self._all))
            _expect(self._all[section.link].type == _LINKS_TO[section.type])
        if section.type in (SYMTAB, DYNSYM):
            _expect(section.entry_size == struct.calcsize(self._elf.layout.symbol))
            _expect(section.size % section.entry_size == 0)
        if words := _RELOCATION_WORDS.get(section.type):
            _expect(section.entry_size == words * self._elf.layout.bits // 8)
        if section.type in (HASH, GNU_HASH):
            _expect(self._hash_table_size(section) <= section.size)
        if section.type in _KNOWN_BY_NAME or name in _KNOWN_BY_NAME.values():
            _expect(_KNOWN_BY_NAME.get(section.type) == name)
        if section.type in (NOTE, *_KNOWN_BY_NAME):
            _expect(not section.flags & _COMPRESSED)

    def _hash_table_size(self, section: Section) -> int:
        """Compute a hash table's size in bytes from the counts in its header."""
        layout = self._elf.layout
        buckets, chains, filters = self._elf.image.unpack(f"{layout.order}3I", section.offset)
        rest = 4 * chains if section.type == HASH else filters * layout.bits // 8
        return int(4 * buckets + rest)

    def _check_against_segments(self) -> None:
        elf = self._elf
        dynamic, symbols, versions = map(self._only, _KNOWN_BY_NAME)
        segment = elf.segment(PT_DYNAMIC)
        _expect((dynamic and dynamic.offset) == (segment and segment.offset))
        _expect(bool(dynamic) == bool(symbols) == bool(elf.tags))
        _expect((versions.info if versions else 0) == elf.value(DT_VERNEEDNUM))
        _expect(not versions or versions.offset == elf.offset_of(DT_VERNEED))
        for section in filter(None, (dynamic, symbols, versions)):
            strings = self._all[section.link]
            _expect((strings.offset, strings.size) == (elf.strings_at, elf.value(DT_STRSZ)))

    def _only(self, kind: int) -> Section | None:
        found = [section for section in self._all if section.type == kind]
        _expect(len(found) <= 1)
        return found[0] if found else None

    def notes(self) -> list[tuple[bytes, bytes]]:
        notes = [(name, section) for name, section in self._named if section.type == NOTE]
        _expect(sum(section.size for _, section in notes) <= _MOST_NOTE_BYTES)
        return [(name, self._elf.image.read(s.offset, s.size)) for name, s in notes]

    def audited_symbols(self, table: SymbolTable, filename: str) -> list[Symbol]:
        """List the symbols that can change auditwheel's verdict: C imports and the init function.

        Its policies forbid only C functions, so C++ names, the great majority, are left out.
        """
        if not (section := self._only(DYNSYM)):
            return []
        if (place := Place(section.offset, section.size // section.entry_size)) != table.place:
            table = read_symbols(self._elf, place, filename, all_exports=False)
        inits = {name.encode() for name in init_names(filename)}
        symbols = [s for s in table.c_symbols if not s.is_defined or s.name in inits]
        _expect(0 < len(symbols) < _MOST_SYMBOLS and not symbols[0].name)
        return symbols


def _expect(condition: bool) -> None:
    if not condition:
        raise Damaged("its sections are irregular")
