"""Streaming the members of a .tar.gz or a .zip through one interface."""

import posixpath
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from isal import igzip, isal_zlib

from tfci.machine import raise_if_stopped
from tfci.wheels import limits

_CHUNK = 2**20
_LONGEST_LINK = 4096
_READ_ERRORS: tuple[type[Exception], ...] = (
    EOFError,
    NotImplementedError,  # zipfile's word for an unknown method
    RuntimeError,  # and for encryption
    ValueError,
    igzip.BadGzipFile,
    isal_zlib.error,  # type: ignore[assignment]  # isal types it as an instance
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)


class BadArchive(Exception):
    """The archive cannot be read to its end."""


class Entry(NamedTuple):
    """A file, with its `content`, or a link, with the `target` that it names from the top."""

    name: str
    size: int
    content: IO[bytes] | None = None
    target: str = ""

    @property
    def escapes(self) -> bool:
        return any(
            path.startswith(("/", "../")) or path == ".." for path in (self.name, self.target)
        )


@contextmanager
def open_entries(path: Path) -> Iterator[Iterator[Entry]]:
    """Yield an iterator of entries. Read each one's content before taking the next."""
    with path.open("rb") as stream:
        try:
            entries = _zip_entries(stream) if path.suffix == ".zip" else _tar_entries(stream)
            yield _within_limits(entries)
        except _READ_ERRORS as error:
            raise BadArchive(str(error) or "it ends too early") from None


def _within_limits(entries: Iterator[Entry]) -> Iterator[Entry]:
    size = 0
    for count, entry in enumerate(entries, 1):
        raise_if_stopped()
        size += entry.size
        if count > limits.MEMBERS or size > limits.UNPACKED_BYTES:
            raise BadArchive("it is past tfci's limits on members or unpacked size")
        yield entry


def _plain(*parts: str) -> str:
    return posixpath.normpath(posixpath.join(*parts).replace("\\", "/"))


def _tar_entries(stream: IO[bytes]) -> Iterator[Entry]:
    inflated = igzip.open(stream)  # type: ignore[no-untyped-call]
    with inflated, tarfile.open(fileobj=inflated, mode="r:") as archive:
        for member in archive:
            name = _plain(member.name)
            if member.issym() or member.islnk():
                start = posixpath.dirname(name) if member.issym() else ""
                yield Entry(name, 0, target=_plain(start, member.linkname))
            elif member.isfile():
                yield Entry(name, member.size, archive.extractfile(member))
        _drain(inflated)


def _zip_entries(stream: IO[bytes]) -> Iterator[Entry]:
    with zipfile.ZipFile(stream) as archive:
        for member in archive.infolist():
            name = _plain(member.filename)
            if member.header_offset < 0:
                raise BadArchive(f"{name} starts before the file does")
            with archive.open(member) as content:
                if stat.S_ISLNK(member.external_attr >> 16):
                    target = content.read(_LONGEST_LINK).decode()
                    yield Entry(name, 0, target=_plain(posixpath.dirname(name), target))
                elif not member.is_dir():
                    yield Entry(name, member.file_size, content)
                _drain(content)


def _drain(stream: IO[bytes]) -> None:
    """Read to the end of the stream, which is when its checksum is verified."""
    while stream.read(_CHUNK):
        raise_if_stopped()
