"""Reading a zip's directory, and noting each way in which it breaks PyPI's rules."""

import os
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from tfci.findings import Finding, Rule
from tfci.wheels import limits, rules
from tfci.wheels.rules import Unreadable
from tfci.wheels.zip import records
from tfci.wheels.zip.records import CENTRAL, END, END64, EXTRA, LOCAL, LOCATOR, Member

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_UNSAFE_PATH = re.compile(r"^/|^$|^\w:|\\|//|(?:^|/)\.\.?(?:/|$)")
_DESCRIPTOR_SIZES = (12, 16, 20, 24)


class _Entry(NamedTuple):
    header_at: int
    has_descriptor: bool
    member: Member


class Directory:
    """The members in file order. Errors that do not prevent reading them become `findings`."""

    def __init__(self, descriptor: int, filename: str) -> None:
        self._descriptor = descriptor
        self._filename = filename
        self.file_size = os.fstat(descriptor).st_size
        self.findings: list[Finding] = []
        try:
            self._read_end()
            entries = sorted(self._entries())
        except struct.error:
            raise self._damaged("a header is cut short") from None
        self.members = [entry.member for entry in entries]
        self.unpacked_size = sum(member.size for member in self.members)
        limits.check_expansion(filename, self.file_size, self.unpacked_size)
        self._check_spacing(entries)

    def _read(self, offset: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, offset) if 0 <= offset < self.file_size else b""

    def _note(self, rule: Rule, subject: str, reason: str) -> None:
        self.findings.append(rule.broken(subject, reason))

    def _damaged(self, reason: str) -> Unreadable:
        return Unreadable(rules.ZIP_DAMAGED, self._filename, reason)

    def _read_end(self) -> None:
        tail_at = max(0, self.file_size - END.size - records.FULL_16)
        tail = self._read(tail_at, self.file_size - tail_at)
        if (found := tail.rfind(records.END_MAGIC)) < 0:
            raise self._damaged("has no zip directory, so it is cut short or not a zip")
        *_, count, size, offset, comment_size = END.unpack_from(tail, found)
        if (trailing := len(tail) - found - END.size - comment_size) < 0:
            raise self._damaged("the last record is cut short")
        if trailing:
            self._note(rules.ZIP_STRAY_BYTES, self._filename, f"{trailing} bytes follow the zip")
        end = tail_at + found
        if self._read(end - LOCATOR.size, 4) == records.LOCATOR_MAGIC:
            end -= LOCATOR.size + END64.size
            count, size, offset = self._read_end64(end, (count, size, offset))
        limits.check_count(self._filename, count, "members")
        limits.check_size(self._filename, size, limits.DIRECTORY_BYTES, "the zip directory")
        self._count, self._size, self._start = count, size, end - size
        # If bytes were prepended to the zip, every recorded offset is too small by this much.
        self._shift = self._start - offset
        if self._shift < 0:
            raise self._damaged("the directory is not where the last record says")

    def _read_end64(self, at: int, narrow: tuple[int, ...]) -> tuple[int, int, int]:
        magic, *_, count, size, offset = END64.unpack(self._read(at, END64.size))
        if magic != records.END64_MAGIC:
            raise self._damaged("the ZIP64 end record is missing")
        _, _, located, _ = LOCATOR.unpack(self._read(at + END64.size, LOCATOR.size))
        pairs = zip(narrow, (count, size, offset), strict=True)
        if located != offset + size or any(
            short not in (wide, records.FULL_16, records.FULL_32) for short, wide in pairs
        ):
            self._note(rules.ZIP_EXTRA, self._filename, "the ZIP64 end records disagree")
        return count, size, offset

    def _entries(self) -> Iterator[_Entry]:
        table, at = self._read(self._start, self._size), 0
        for _ in range(self._count):
            entry, at = self._entry(table, at)
            yield entry
        if at != self._size:
            raise self._damaged(f"the directory does not hold the {self._count} members it claims")

    def _entry(self, table: bytes, at: int) -> tuple[_Entry, int]:
        (magic, _, version, flags, method, time, crc, packed_size, size, name_size, extra_size,
         comment_size, _, _, attributes, header_at) = CENTRAL.unpack_from(table, at)  # fmt: skip
        if magic != records.CENTRAL_MAGIC:
            raise self._damaged("the directory is corrupt")
        extra_at = at + CENTRAL.size + name_size
        raw_name = table[at + CENTRAL.size : extra_at]
        name = _decode_name(raw_name, flags)
        if flags & records.ENCRYPTED_OR_PATCH_FLAGS or version & 0xFF > records.NEWEST_VERSION:
            raise Unreadable(rules.ZIP_METHOD, name, "needs a password, or an unknown zip feature")
        if method not in (records.STORED, records.DEFLATED):
            raise Unreadable(rules.ZIP_METHOD, name, f"is compressed with method {method}")
        if comment_size:
            self._note(rules.ZIP_COMMENT, name, "has a comment")
        if extra := table[extra_at : extra_at + extra_size]:
            size, packed_size, header_at = self._widen(name, extra, size, packed_size, header_at)
        header_at += self._shift
        start, has_descriptor = self._check_local_header(
            header_at, name, raw_name, method, (crc, size, packed_size)
        )
        member = Member(name, attributes >> 16, size, crc, method, packed_size, start, time)
        return _Entry(header_at, has_descriptor, member), extra_at + extra_size + comment_size

    def _check_local_header(
        self, at: int, name: str, raw_name: bytes, method: int, sums: tuple[int, int, int]
    ) -> tuple[int, bool]:
        """Return where the member's bytes start, and whether a descriptor follows them."""
        header = self._read(at, LOCAL.size + len(raw_name))
        magic, _, flags, local_method, _, crc, packed_size, size, name_size, extra_size = (
            LOCAL.unpack_from(header)
        )
        if magic != records.LOCAL_MAGIC:
            raise Unreadable(rules.ZIP_DAMAGED, name, "is not where the directory says")
        extra_at = at + LOCAL.size + name_size
        if extra_size:
            extra = self._read(extra_at, extra_size)
            size, packed_size = self._widen(name, extra, size, packed_size)
        if (name_size, header[LOCAL.size :]) != (len(raw_name), raw_name):
            self._note(rules.ZIP_HEADER, name, "has another name in its local header")
        if has_descriptor := bool(flags & records.DESCRIPTOR_FLAG):
            self._note(rules.ZIP_DESCRIPTOR, name, "gives its sizes after its data")
        if local_method != method or not (has_descriptor or (crc, size, packed_size) == sums):
            self._note(rules.ZIP_HEADER, name, "has another method, CRC or size in its header")
        return extra_at + extra_size, has_descriptor

    def _widen(self, name: str, extra: bytes, *fields: int) -> list[int]:
        """Replace each field that is 0xFFFFFFFF by its value in the ZIP64 extra field."""
        blocks, at = [], 0
        while at + EXTRA.size <= len(extra):
            kind, size = EXTRA.unpack_from(extra, at)
            at += EXTRA.size + size
            if kind == records.ZIP64_EXTRA:
                blocks.append(extra[at - size : at])
        block = blocks[0] if blocks else b""
        if at != len(extra) or len(blocks) > 1 or len(block) not in (0, 8, 16, 24, 28):
            self._note(rules.ZIP_EXTRA, name, "has a repeated or wrongly sized extra field")
        wide = iter(struct.unpack_from(f"<{len(block) // 8}Q", block))
        return [next(wide, field) if field == records.FULL_32 else field for field in fields]

    def _check_spacing(self, entries: list[_Entry]) -> None:
        """Check that each record starts where the one before it ends."""
        previous, end, allowed_gaps = "the start of the file", 0, tuple[int, ...]()
        directory = _Entry(self._start, False, Member("the zip directory"))
        for header_at, has_descriptor, member in [*entries, directory]:
            if (gap := header_at - end) < 0:
                raise Unreadable(rules.ZIP_DAMAGED, previous, f"overlaps {member.name}")
            if gap and gap not in allowed_gaps:
                self._note(rules.ZIP_STRAY_BYTES, self._filename, f"{gap} bytes follow {previous}")
            previous, end = member.name, member.start + member.packed_size
            allowed_gaps = _DESCRIPTOR_SIZES if has_descriptor else ()


def _decode_name(raw: bytes, flags: int) -> str:
    try:
        name = raw.decode()
    except UnicodeDecodeError:
        raise Unreadable(rules.ZIP_NAME, repr(raw[:200]), "is not UTF-8") from None
    limits.check_size(name[:200], len(raw), limits.NAME_BYTES, "the name")
    if _CONTROL.search(name):
        raise Unreadable(rules.ZIP_NAME, repr(name), "holds a control character")
    if _UNSAFE_PATH.search(name):
        raise Unreadable(rules.ZIP_PATH, name, "is not a plain path inside the wheel")
    # Installers read an unflagged name in the encoding of MS-DOS.
    return name if flags & records.UTF8_FLAG or name.isascii() else raw.decode("cp437")
