"""Telling whether two files hold the same bytes, without moving either."""

import base64
import hashlib
from dataclasses import dataclass
from pathlib import Path

import google_crc32c

from tfci.machine import raise_if_stopped


@dataclass(frozen=True)
class Checksum:
    """What GCS knows of every object's bytes. It has no MD5 for those uploaded in parts."""

    size: int
    crc32c: str

    @classmethod
    def of(cls, content: bytes) -> "Checksum":
        return cls(len(content), _encoded(google_crc32c.value(content)))


@dataclass(frozen=True)
class LocalFile:
    path: Path
    checksum: Checksum
    sha256: str

    @classmethod
    def read(cls, path: Path) -> "LocalFile":
        size, crc32c, sha256 = 0, 0, hashlib.sha256()
        with path.open("rb") as stream:
            while block := stream.read(2**20):
                raise_if_stopped()
                size += len(block)
                crc32c = google_crc32c.extend(crc32c, block)
                sha256.update(block)
        return cls(path, Checksum(size, _encoded(crc32c)), sha256.hexdigest())


def _encoded(crc32c: int) -> str:
    return base64.b64encode(crc32c.to_bytes(4)).decode()
