"""Writing an outline as a small, valid ELF file, with no code, exports or hash tables."""

import struct
from itertools import groupby

from tfci.wheels.binaries import elf as tags
from tfci.wheels.binaries import outline as kinds
from tfci.wheels.binaries.elf import Segment
from tfci.wheels.binaries.outline import Outline, Section, Symbol

_ALLOCATED, _READ_WRITE = 2, 6
_ABSOLUTE_SECTION = 0xFFF1
_MOST_SEGMENTS = 3
_ALIGNMENT, _PAGE = 8, 0x1000


class _Strings:
    def __init__(self) -> None:
        self.data = bytearray(1)

    def add(self, name: bytes) -> int:
        self.data += name + b"\0"
        return len(self.data) - len(name) - 1


class _Builder:
    """Lays sections out one after another, at addresses equal to their offsets."""

    def __init__(self, outline: Outline) -> None:
        self._header, self._layout = outline.header, outline.layout
        self._segments_at = struct.calcsize(outline.layout.header)
        self._segment_size = struct.calcsize(outline.layout.segment)
        self._data = bytearray(self._segments_at + _MOST_SEGMENTS * self._segment_size)
        self._names = _Strings()
        self._segments: list[Segment] = []
        self.sections = [Section()]

    def add(self, name: bytes, kind: int, data: bytes | bytearray, **fields: int) -> Section:
        self._data += bytes(-len(self._data) % _ALIGNMENT)
        at = len(self._data)
        self._data += data
        section = Section(self._names.add(name), kind, _ALLOCATED, at, at, len(data))
        self.sections.append(section._replace(alignment=_ALIGNMENT, **fields))
        return self.sections[-1]

    def add_segment(self, kind: int, section: Section) -> None:
        at, size = section.offset, section.size
        self._segments.append(Segment(kind, _READ_WRITE, at, at, at, size, size, _ALIGNMENT))

    def finish(self) -> bytes:
        layout, data, size = self._layout, self._data, len(self._data)
        segments = [*self._segments, Segment(tags.PT_LOAD, _READ_WRITE, 0, 0, 0, size, size, _PAGE)]
        own_name = self._names.add(b".shstrtab")
        self.sections.append(Section(own_name, kinds.STRTAB, 0, 0, size, len(self._names.data)))
        data += self._names.data + bytes(-(size + len(self._names.data)) % _ALIGNMENT)
        header = self._header._replace(
            segments_at=self._segments_at,
            segment_size=self._segment_size,
            segment_count=len(segments),
            sections_at=len(data),
            section_count=len(self.sections),
            names_section=len(self.sections) - 1,
        )
        start = struct.pack(layout.header, *header) + b"".join(
            struct.pack(layout.segment, *(getattr(segment, f) for f in layout.segment_fields))
            for segment in segments
        )
        data[: len(start)] = start
        return bytes(data) + b"".join(struct.pack(layout.section, *s) for s in self.sections)


def summarise(outline: Outline) -> bytes:
    builder = _Builder(outline)
    if outline.interpreter is not None:
        path = builder.add(b".interp", kinds.PROGBITS, outline.interpreter + b"\0")
        builder.add_segment(tags.PT_INTERP, path)
    for name, content in outline.notes:
        builder.add(name, kinds.NOTE, content, flags=0, address=0)
    if outline.symbols:
        _add_dynamic_tables(builder, outline)
    return builder.finish()


def _add_dynamic_tables(builder: _Builder, outline: Outline) -> None:
    layout, strings = outline.layout, _Strings()
    entries = [(tag, strings.add(name)) for tag, name in outline.names]
    symbol_rows = b"".join(_symbol_row(layout.symbol, s, strings) for s in outline.symbols)
    needs = _version_rows(outline, strings)

    link = len(builder.sections)
    entries.append((tags.DT_STRTAB, builder.add(b".dynstr", kinds.STRTAB, strings.data).address))
    entries.append((tags.DT_STRSZ, len(strings.data)))
    row = struct.calcsize(layout.symbol)
    table = builder.add(b".dynsym", kinds.DYNSYM, symbol_rows, link=link, info=1, entry_size=row)
    entries.append((tags.DT_SYMTAB, table.address))
    if needs:
        data = b"".join(needs)
        table = builder.add(b".gnu.version_r", kinds.VERNEED, data, link=link, info=len(needs))
        entries += [(tags.DT_VERNEED, table.address), (tags.DT_VERNEEDNUM, len(needs))]
    data = b"".join(struct.pack(layout.tag, *entry) for entry in [*entries, (0, 0)])
    row = struct.calcsize(layout.tag)
    table = builder.add(b".dynamic", kinds.DYNAMIC, data, link=link, entry_size=row)
    builder.add_segment(tags.PT_DYNAMIC, table)


def _symbol_row(layout: str, symbol: Symbol, strings: _Strings) -> bytes:
    before, _, after = symbol.fields
    section = _ABSOLUTE_SECTION if symbol.is_defined else 0
    return struct.pack(layout, strings.add(symbol.name), before, section, after)


def _version_rows(outline: Outline, strings: _Strings) -> list[bytes]:
    """Build `.gnu.version_r`: for each library, its row and then a row for each version."""
    layout, row = outline.layout, struct.calcsize(outline.layout.version)
    grouped = groupby(outline.version_needs, key=lambda need: need[0])
    libraries = [(library, [version for _, version in needs]) for library, needs in grouped]
    rows = []
    for number, (library, versions) in enumerate(libraries, 1):
        count = len(versions)
        # Each row holds the distance to the next of its kind, or 0 if it is the last.
        to_next = row * (1 + count) if number < len(libraries) else 0
        data = struct.pack(layout.version_need, 1, count, strings.add(library), row, to_next)
        for index, version in enumerate(versions, 1):
            data += struct.pack(
                layout.version, 0, 0, 0, strings.add(version), row * (index < count)
            )
        rows.append(data)
    return rows
