"""An open zip, whose members any number of threads can stream at once."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from isal import igzip_lib, isal_zlib

from tfci.machine import raise_if_stopped
from tfci.wheels import limits, rules
from tfci.wheels.rules import Unreadable
from tfci.wheels.zip.directory import Directory
from tfci.wheels.zip.records import STORED, Member

_CHUNK = 2**19


class Archive:
    def __init__(self, path: Path, descriptor: int) -> None:
        self.path = path
        self._descriptor = descriptor
        self.directory = Directory(descriptor, path.name)
        # If two members have the same name, the later one wins, as it does when unpacking.
        self.files = {m.name: m for m in self.directory.members if not m.is_folder}
        self.folders = self._find_folders()
        """Every folder, with or without an entry of its own, and with no final slash."""

    def _find_folders(self) -> set[str]:
        folders: set[str] = set()
        for member in self.directory.members:
            folder = member.name
            while (folder := folder.rpartition("/")[0]) and folder not in folders:
                if folder in self.files:
                    raise Unreadable(rules.ZIP_PATH, folder, "is both a file and a folder")
                folders.add(folder)
            limits.check_count(self.path.name, len(folders), "folders")
        return folders

    def packed(self, member: Member) -> Iterator[bytes]:
        return read_range(self._descriptor, member.start, member.start + member.packed_size)

    def unpacked(self, member: Member) -> Iterator[bytes]:
        """Stream the member's content, and check its recorded size and CRC."""
        packed = self.packed(member)
        size = crc = 0
        for chunk in packed if member.method == STORED else inflate(member, packed):
            size += len(chunk)
            if size > member.size:
                break
            crc = isal_zlib.crc32(chunk, crc)
            yield chunk
        if (size, crc) != (member.size, member.crc):
            raise Unreadable(rules.ZIP_DAMAGED, member.name, "does not match its size or CRC")

    def read(self, name: str, limit: int) -> bytes:
        limits.check_size(name, self.files[name].size, limit, "the file")
        return b"".join(self.unpacked(self.files[name]))


def read_range(descriptor: int, start: int, end: int) -> Iterator[bytes]:
    for offset in range(start, end, _CHUNK):
        raise_if_stopped()
        yield os.pread(descriptor, min(_CHUNK, end - offset), offset)


def crc32(chunks: Iterable[bytes]) -> int:
    crc = 0
    for chunk in chunks:
        crc = isal_zlib.crc32(chunk, crc)
    return crc


def inflate(member: Member, packed: Iterable[bytes]) -> Iterator[bytes]:
    """Inflate in chunks of bounded size, however far the input expands."""
    inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE)
    try:
        for data in packed:
            yield inflater.decompress(data, _CHUNK)
            while not (inflater.eof or inflater.needs_input):
                yield inflater.decompress(b"", _CHUNK)
    except (isal_zlib.error, EOFError):  # type: ignore[misc]  # isal types it as an instance
        raise Unreadable(rules.ZIP_DAMAGED, member.name, "has corrupt compressed data") from None
    if inflater.unused_data or (member.packed_size and not inflater.eof):
        raise Unreadable(rules.ZIP_DAMAGED, member.name, "does not end where its header says")


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    with path.open("rb", buffering=0) as stream:
        yield Archive(path, stream.fileno())
