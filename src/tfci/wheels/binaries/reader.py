"""Recognising a binary of any format, and reading it."""

from dataclasses import replace
from io import BytesIO
from typing import IO

from tfci.wheels.binaries import elf, macho, pe
from tfci.wheels.binaries.binary import Binary, Format, init_names
from tfci.wheels.binaries.elf_symbols import find_symbols, read_symbols
from tfci.wheels.binaries.image import Damaged, Image
from tfci.wheels.binaries.outline import read_outline

HEAD_SIZE = 4096
"""Enough of a file's start to tell its format and architectures."""


def format_of(head: bytes) -> Format | None:
    if head.startswith(elf.MAGIC):
        return "ELF"
    if macho.is_macho(head):
        return "Mach-O"
    return "PE" if pe.is_pe(head) else None


def identify(kind: Format, head: bytes) -> Binary:
    """Tell only the architectures, for a caller that cannot seek."""
    image = Image(BytesIO(head))
    try:
        if kind == "Mach-O":
            return Binary(kind, macho.architectures(image))
        return Binary(kind, (elf.Elf if kind == "ELF" else pe.Pe)(image).architectures)
    except Damaged as damage:
        return Binary(kind, damage=str(damage))


def read_binary(
    kind: Format, stream: IO[bytes], filename: str, all_exports: bool = False
) -> Binary:
    image = Image(stream)
    try:
        if kind == "ELF":
            binary = _read_elf(elf.Elf(image), filename, all_exports)
        else:
            binary = macho.describe(image) if kind == "Mach-O" else pe.Pe(image).describe()
    except Damaged as damage:
        return Binary(kind, damage=str(damage))
    return replace(binary, defines_module=bool(init_names(filename) & binary.symbols.c_exports))


def _read_elf(file: elf.Elf, filename: str, all_exports: bool) -> Binary:
    binary = elf.describe(file)
    table = read_symbols(file, find_symbols(file), filename, all_exports)
    binary = replace(binary, symbols=table.describe())
    try:
        return replace(binary, outline=read_outline(file, table, filename))
    except Damaged:
        # The loader ignores sections, so this is no fault. auditwheel just gets the whole file.
        return binary
