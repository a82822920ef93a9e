"""Writing a zip from members that are already compressed."""

import struct
from collections.abc import Iterable
from typing import BinaryIO

from tfci.wheels.zip import records
from tfci.wheels.zip.records import CENTRAL, END, END64, EXTRA, FULL_32, LOCAL, LOCATOR, Member

_VERSION, _ZIP64_VERSION = 20, 45
_MADE_ON_UNIX = 3 << 8
_DOS_FOLDER = 0x10
_NEW_YEAR_1980 = 0x0021_0000
# Some readers treat the 32-bit fields as signed. zipfile switches to ZIP64 at this size too.
_ZIP64_FROM = 2**31


class ZipWriter:
    def __init__(self, stream: BinaryIO, time: int = _NEW_YEAR_1980) -> None:
        self._stream = stream
        self._time = time
        self._directory = bytearray()
        self._count = 0

    def add(self, member: Member, packed: Iterable[bytes] = ()) -> None:
        """Append a member. If its `packed_size` is wrong, the header is rewritten afterwards."""
        at = self._stream.tell()
        self._stream.write(self._local_header(member))
        written = sum(map(self._stream.write, packed))
        if written != member.packed_size:
            member, end = member._replace(packed_size=written), self._stream.tell()
            self._stream.seek(at)
            self._stream.write(self._local_header(member))
            self._stream.seek(end)
        self._directory += self._central_header(member, at)
        self._count += 1

    def finish(self) -> None:
        count, size, at = self._count, len(self._directory), self._stream.tell()
        self._stream.write(self._directory)
        if count >= records.FULL_16 or at >= _ZIP64_FROM:
            opening = (records.END64_MAGIC, END64.size - 12, _ZIP64_VERSION, _ZIP64_VERSION)
            self._stream.write(END64.pack(*opening, 0, 0, count, count, size, at))
            self._stream.write(LOCATOR.pack(records.LOCATOR_MAGIC, 0, at + size, 1))
        count, at = min(count, records.FULL_16), min(at, FULL_32)
        self._stream.write(END.pack(records.END_MAGIC, 0, 0, count, count, size, at, 0))

    def _local_header(self, member: Member) -> bytes:
        fields, tail = self._shared_fields(member)
        return LOCAL.pack(records.LOCAL_MAGIC, *fields) + tail

    def _central_header(self, member: Member, at: int) -> bytes:
        is_far = at >= _ZIP64_FROM
        fields, tail = self._shared_fields(member, *([at] if is_far else []))
        attributes = member.mode << 16 | (_DOS_FOLDER if member.is_folder else 0)
        rest = (0, 0, 0, attributes, FULL_32 if is_far else at)
        return CENTRAL.pack(records.CENTRAL_MAGIC, _MADE_ON_UNIX | fields[0], *fields, *rest) + tail

    def _shared_fields(self, member: Member, *wide: int) -> tuple[tuple[int, ...], bytes]:
        """Return the fields that both headers have, and the name and extra field after them."""
        sizes = (member.packed_size, member.size)
        if member.size >= _ZIP64_FROM:
            wide, sizes = (member.size, member.packed_size, *wide), (FULL_32, FULL_32)
        name, extra, version = member.name.encode(), b"", _VERSION
        if wide:
            values = struct.pack(f"<{len(wide)}Q", *wide)
            extra, version = EXTRA.pack(records.ZIP64_EXTRA, len(values)) + values, _ZIP64_VERSION
        flags = 0 if name.isascii() else records.UTF8_FLAG
        fields = (version, flags, member.method, self._time, member.crc, *sizes)
        return (*fields, len(name), len(extra)), name + extra
