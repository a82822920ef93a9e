"""Windows executables and DLLs."""

from collections.abc import Iterator
from struct import calcsize

from tfci.wheels.binaries.binary import Binary, Symbols
from tfci.wheels.binaries.image import Damaged, Image, text

MAGIC = b"MZ"
_HEADER_POINTER = 0x3C
_ARCHITECTURES = {0x14C: "i686", 0x8664: "x86_64", 0xAA64: "aarch64"}
_DLL = 0x2000
_DIRECTORIES_AT = {0x10B: 96, 0x20B: 112}
_EXPORTS, _IMPORTS, _DOTNET = 0, 1, 14
_MOST_IMPORTS = 1024
_MOST_PYTHON_NAMES = 4096


def is_pe(head: bytes) -> bool:
    at = int.from_bytes(head[_HEADER_POINTER : _HEADER_POINTER + 4], "little")
    return head.startswith(MAGIC) and head[at : at + 4] == b"PE\0\0"


class Pe:
    def __init__(self, image: Image) -> None:
        self._image = image
        (at,) = image.unpack("<I", _HEADER_POINTER)
        self._machine, count, optional_size, self._flags, kind = image.unpack("<4xHH12xHHH", at)
        if kind not in _DIRECTORIES_AT:
            raise Damaged("its optional header is of no known kind")
        self._word = "<I" if kind == 0x10B else "<Q"
        directories_at = at + 24 + _DIRECTORIES_AT[kind]
        (directories,) = image.unpack("<I", directories_at - 4)
        rows = image.table("<I4x", directories_at, min(directories, 16))
        self._directories = {index: address for index, (address,) in enumerate(rows)}
        # address, size and offset
        self._sections = list(image.table("<12xIII16x", at + 24 + optional_size, count))

    @property
    def architectures(self) -> tuple[str, ...]:
        # .NET code, and a DLL of only resources, claim a processor and load on any.
        is_native = self._directories.get(_IMPORTS) and not self._directories.get(_DOTNET)
        name = _ARCHITECTURES.get(self._machine)
        return (name,) if name and is_native else ()

    def describe(self) -> Binary:
        for _, size, offset in self._sections:
            self._image.require(offset, size)
        imports = dict(self._imports())
        python = next((at for name, at in imports.items() if name.lower() == "python3.dll"), 0)
        return Binary(
            "PE",
            self.architectures,
            is_library=bool(self._flags & _DLL),
            needed=tuple(imports),
            symbols=Symbols.of(*self._exports(), self._imported_names(python) if python else ()),
        )

    def _offset_of(self, address: int) -> int:
        for start, size, offset in self._sections:
            if 0 <= address - start < size:
                return int(offset + address - start)
        raise Damaged("its import or export table points outside the file")

    def _imports(self) -> Iterator[tuple[str, int]]:
        """Yield each needed DLL, with the address of the list of what is taken from it."""
        if not (address := self._directories.get(_IMPORTS)):
            return
        at = self._offset_of(address)
        for index in range(_MOST_IMPORTS):
            lookups, name, addresses = self._image.unpack("<I8xII", at + 20 * index)
            if not name:
                return
            yield text(self._image.string(self._offset_of(name))), lookups or addresses
        raise Damaged("its import table has no end")

    def _imported_names(self, address: int) -> Iterator[bytes]:
        at, size = self._offset_of(address), calcsize(self._word)
        for index in range(_MOST_PYTHON_NAMES):
            (entry,) = self._image.unpack(self._word, at + size * index)
            if not entry:
                return
            if entry < 2**31:  # Otherwise it is imported by number.
                yield self._image.string(self._offset_of(entry) + 2)

    def _exports(self) -> tuple[list[bytes], int]:
        """Return the exported C names, and the count of all exported names."""
        if not (address := self._directories.get(_EXPORTS)):
            return [], 0
        at = self._offset_of(address)
        count, names_address = self._image.unpack("<24xI4xI", at)
        if not count:
            return [], 0
        addresses = self._image.column("<I", 0, 4, self._offset_of(names_address), count)
        # The names follow the export table, in its section.
        names = self._image.c_names(at - address, (a for a in addresses if a >= address), b"?")
        return list(names.values()), count
