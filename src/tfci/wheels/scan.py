"""The one pass over a wheel's content: each member is inflated once, hashed and recognised."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from io import BytesIO
from itertools import chain
from pathlib import Path
from posixpath import basename
from tempfile import TemporaryFile
from typing import IO

from tfci.files import sha256
from tfci.wheels.binaries.binary import Binary
from tfci.wheels.binaries.reader import HEAD_SIZE, format_of, read_binary
from tfci.wheels.headers import Headers
from tfci.wheels.threads import thread_pool
from tfci.wheels.unpacked import LARGE, Unpacked
from tfci.wheels.zip.archive import Archive
from tfci.wheels.zip.records import Member

# Below this size the work is mostly Python's, and threads would only fight over the GIL.
_WORTH_A_THREAD = 2**17


@dataclass
class Scan:
    digests: dict[str, bytes] = field(default_factory=dict)
    """The SHA-256 of each file."""
    binaries: dict[str, Binary] = field(default_factory=dict)


def scan_archive(
    archive: Archive,
    headers: Headers | None = None,
    *,
    all_exports: bool = False,
    keep: Unpacked | None = None,
    hash_later: bool = False,
) -> Scan:
    """Scan every file, show each header to `headers`, and leave each large binary in `keep`.

    With `hash_later`, the large binaries have no digest until `hash_kept` is called.
    """
    scan = Scan()
    files = sorted(archive.files.values(), key=lambda member: member.size, reverse=True)
    batches = [[member] for member in files if member.size >= _WORTH_A_THREAD]
    small_files = files[len(batches) :]
    # Together they are a long task. The longest start first, so that the cores finish together.
    batches.insert(1, small_files)

    def open_copy(member: Member) -> IO[bytes]:
        if member.size < LARGE:
            return BytesIO()
        return keep.path_for(archive, member).open("w+b") if keep else TemporaryFile()

    def hashed(name: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
        digest = hashlib.sha256()
        for chunk in chunks:
            digest.update(chunk)
            yield chunk
        scan.digests[name] = digest.digest()

    def scan_member(member: Member) -> None:
        name, chunks = member.name, archive.unpacked(member)
        if headers and headers.wants(member):
            headers.read(name, source := b"".join(chunks))
            chunks = iter([source])
        kind = format_of(head := _take_head(chunks))
        chunks = chain([head], chunks)
        if not (kind and hash_later and member.size >= LARGE):
            chunks = hashed(name, chunks)
        if not kind:
            deque(chunks, maxlen=0)
            return
        # A binary's tables can lie anywhere, and a deflate stream cannot seek.
        with open_copy(member) as copy:
            copy.writelines(chunks)
            scan.binaries[name] = read_binary(kind, copy, basename(name), all_exports)

    with thread_pool() as pool:
        list(pool.map(lambda batch: list(map(scan_member, batch)), batches))
    return Scan(scan.digests, dict(sorted(scan.binaries.items())))


def hash_kept(archive: Archive, keep: Unpacked, scan: Scan) -> None:
    """Add the digests that the scan left for later."""
    for name in archive.files.keys() - scan.digests.keys():
        scan.digests[name] = bytes.fromhex(sha256(keep.path_for(archive, archive.files[name])))


def scan_elf_files(folder: Path, names: Iterable[str]) -> Scan:
    """Scan members that are already unpacked in a folder, and known to be ELF files."""
    scan = Scan()
    for name in names:
        scan.digests[name] = bytes.fromhex(sha256(folder / name))
        with (folder / name).open("rb") as stream:
            scan.binaries[name] = read_binary("ELF", stream, basename(name))
    return scan


def _take_head(chunks: Iterable[bytes]) -> bytes:
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= HEAD_SIZE:
            break
    return head
