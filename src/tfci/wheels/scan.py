"""The one pass over a wheel's content: each member is inflated once, hashed and recognised."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from tempfile import SpooledTemporaryFile

from tfci.wheels.binaries.binary import Binary
from tfci.wheels.binaries.reader import HEAD_SIZE, format_of, read_binary
from tfci.wheels.headers import Headers
from tfci.wheels.threads import thread_pool
from tfci.wheels.zip.archive import Archive
from tfci.wheels.zip.records import Member

# Below this size the work is mostly Python's, and threads would only fight over the GIL.
_WORTH_A_THREAD = 2**17
_HELD_IN_MEMORY = 2**22


@dataclass
class Scan:
    digests: dict[str, bytes] = field(default_factory=dict)
    """The SHA-256 of each file."""
    binaries: dict[str, Binary] = field(default_factory=dict)


def scan_archive(
    archive: Archive, headers: Headers | None = None, *, all_exports: bool = False
) -> Scan:
    """Scan every file, and show each header to `headers`."""
    scan = Scan()
    files = sorted(archive.files.values(), key=lambda member: member.size, reverse=True)
    batches = [[member] for member in files if member.size >= _WORTH_A_THREAD]
    # The longest tasks start first, so that the cores finish together.
    batches.insert(1, files[len(batches) :])

    def scan_batch(members: list[Member]) -> None:
        for member in members:
            chunks = archive.unpacked(member)
            if headers and headers.wants(member):
                headers.read(member.name, source := b"".join(chunks))
                chunks = iter([source])
            _scan_member(member.name, chunks, scan, all_exports)

    with thread_pool() as pool:
        list(pool.map(scan_batch, batches))
    return Scan(scan.digests, dict(sorted(scan.binaries.items())))


def _scan_member(name: str, chunks: Iterator[bytes], scan: Scan, all_exports: bool) -> None:
    head = _take_head(chunks)
    digest = hashlib.sha256()
    if kind := format_of(head):
        # A binary's tables can lie anywhere, and a deflate stream cannot seek.
        with SpooledTemporaryFile(_HELD_IN_MEMORY) as copy:
            for chunk in chain([head], chunks):
                digest.update(chunk)
                copy.write(chunk)
            scan.binaries[name] = read_binary(kind, copy, name.rpartition("/")[2], all_exports)
    else:
        for chunk in chain([head], chunks):
            digest.update(chunk)
    scan.digests[name] = digest.digest()


def _take_head(chunks: Iterable[bytes]) -> bytes:
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= HEAD_SIZE:
            break
    return head
