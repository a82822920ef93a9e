"""Folders in a bucket, and how a version is spelled as one."""

import re
from contextlib import suppress
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

_URI = re.compile(r"gs://([a-z0-9][a-z0-9._-]*[a-z0-9])((?:/[^/]*)*?)/?", re.DOTALL)
# gsutil read these as wildcards or as a generation, so no working URI holds one.
_SPECIAL = re.compile(r"[*?\[\]#\x00-\x1f\x7f\ud800-\udfff]")


@dataclass(frozen=True)
class Folder:
    bucket: str
    parts: tuple[str, ...]

    @classmethod
    def parse(cls, uri: str) -> "Folder":
        """Read `gs://BUCKET/FOLDER`, with or without a last slash, or raise ValueError."""
        match = _URI.fullmatch(uri)
        if not match:
            raise ValueError(f"{uri!r} is not of the form gs://BUCKET/FOLDER" if uri else "not set")
        parts = tuple(match[2].split("/")[1:])
        if "" in parts:
            raise ValueError(f"{uri!r} has an empty part, as an unset variable leaves")
        if {".", ".."} & set(parts) or _SPECIAL.search(match[2]):
            raise ValueError(f"{uri!r} has a relative part, a wildcard or a control character")
        return cls(match[1], parts)

    @property
    def prefix(self) -> str:
        return "".join(f"{part}/" for part in self.parts)

    def __str__(self) -> str:
        return f"gs://{self.bucket}/{self.prefix}"

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.bucket, (*self.parts, name))

    def holds(self, other: "Folder") -> bool:
        """Whether `other` is this folder or lies somewhere inside it."""
        return str(other).startswith(str(self))


def folder_name(version: Version) -> str:
    """Spell a version as upstream does: `2.16.0`, `2.16.0-rc1`, `2.16.0-dev20240105`."""
    suffixes = re.findall(r"[a-z]+\d+", version.public)
    local = f"+{version.local}" if version.local else ""
    return "-".join([version.base_version, *suffixes]) + local


def version_named(name: str) -> Version | None:
    """Parse a folder's name as a version. A bare number is taken for a date or a build."""
    with suppress(InvalidVersion):
        return Version(name) if "." in name else None
    return None
