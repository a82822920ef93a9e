"""Bounded reads, which the readers of all formats share."""

import os
import struct
import sys
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import IO, Any

MOST_SYMBOLS = 2**21
_LARGEST_READ = 2**22
_NATIVE_ORDER = "<" if sys.byteorder == "little" else ">"
_STRING_BUDGET = 2**23
_NAMES_BLOCK = 2**18
_LONGEST_C_NAME = 512


class Damaged(Exception):
    """The file does not hold what its headers say."""


class Image:
    """A binary's bytes. No header can make a read large, or lead it outside the file."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._string_budget = _STRING_BUDGET
        self.size = stream.seek(0, os.SEEK_END)

    def require(self, offset: int, size: int) -> None:
        if size and offset + size > self.size:
            raise Damaged(f"its headers describe {offset + size} bytes, and it has {self.size}")

    def read(self, offset: int, size: int) -> bytes:
        self.require(offset, size)
        if not 0 <= size <= _LARGEST_READ:
            raise Damaged(f"its headers describe a table of {size} bytes")
        self._stream.seek(min(offset, self.size))
        return self._stream.read(size)

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    def table(self, layout: str, offset: int, count: int) -> Iterator[tuple[Any, ...]]:
        for rows in self._blocks(offset, count, struct.calcsize(layout)):
            yield from struct.iter_unpack(layout, rows)

    def column(self, field: str, at: int, row: int, offset: int, count: int) -> "array[int]":
        """Read one field, such as `<I`, from byte `at` of each symbol. Far faster than `table`."""
        if count > MOST_SYMBOLS:
            raise Damaged(f"its headers describe more than {MOST_SYMBOLS:,} symbols")
        order, code = field[0], field[1]
        values = array(code)
        for rows in self._blocks(offset, count, row):
            values += array(code, rows)[at // values.itemsize :: row // values.itemsize]
        if order != _NATIVE_ORDER:
            values.byteswap()
        return values

    def _blocks(self, offset: int, count: int, row: int) -> Iterator[bytes]:
        self.require(offset, count * row)
        step = _LARGEST_READ // row
        for first in range(0, count, step):
            yield self.read(offset + first * row, min(step, count - first) * row)

    def string(self, offset: int) -> bytes:
        self.require(offset, 1)
        self._stream.seek(offset)
        text = bytearray()
        while (block := self._stream.read(256)) and len(text) < self._string_budget:
            start, terminator, _ = block.partition(b"\0")
            text += start
            if terminator:
                self._string_budget -= len(text) + 1
                return bytes(text)
        raise Damaged("a name in its headers has no end")

    def find_all(self, needle: bytes, offset: int, size: int) -> Iterator[int]:
        """Yield each place in this range where `needle` starts, counted from `offset`."""
        step = _LARGEST_READ // 4
        for start in range(0, size, step):
            block = self.read(offset + start, min(step + len(needle) - 1, size - start))
            found = -1
            while (found := block.find(needle, found + 1)) >= 0:
                yield start + found

    def c_names(self, table_at: int, indexes: Iterable[int], mangled: bytes) -> dict[int, bytes]:
        """Read names from a string table, leaving out those that start as C++ names do.

        A library can have half a million names, so this reads the table once, in order.
        """
        ordered, names, done = array("L", sorted(indexes)), {}, 0
        length = len(mangled)
        while done < len(ordered):
            first = ordered[done]
            self.require(table_at + first, 1)
            self._stream.seek(table_at + first)
            block = self._stream.read(_NAMES_BLOCK + _LONGEST_C_NAME)
            in_block = ordered[done : bisect_left(ordered, first + _NAMES_BLOCK, done)]
            for index in in_block:
                if block[(at := index - first) : at + length] != mangled:
                    names[index] = block[at : at + _LONGEST_C_NAME].partition(b"\0")[0]
            done += len(in_block)
        return names


def text(name: bytes) -> str:
    return name.decode(errors="replace")
