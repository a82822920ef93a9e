"""Two cut-down copies of a wheel: its metadata for pip, and for uv all but its large binaries."""

import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tfci.wheels.layout import SITE_PACKAGES, installed_path, site_path
from tfci.wheels.record import find_dist_info
from tfci.wheels.unpacked import Unpacked
from tfci.wheels.zip.archive import Archive
from tfci.wheels.zip.records import Member
from tfci.wheels.zip.writer import ZipWriter


@dataclass(frozen=True)
class HollowWheel:
    """A wheel in which the binaries that are already unpacked are empty files."""

    path: Path
    contents: Mapping[str, Path]
    """For each emptied file, by its path in site-packages, the file that has its content."""

    def fill(self, site_packages: Path) -> bool:
        """Put the content in place of each empty file. Return False if they are not all there."""
        if not all((site_packages / name).is_file() for name in self.contents):
            return False
        for name, content in self.contents.items():
            empty = site_packages / name
            shutil.copymode(empty, content)
            empty.unlink()
            try:
                os.link(content, empty)
            except OSError:  # Some shared folders have no hard links.
                shutil.copy(content, empty)
        return True


def hollow_copy(archive: Archive, unpacked: Unpacked, folder: Path) -> HollowWheel:
    """Write a hollow copy of the wheel, or return the wheel itself if nothing is unpacked."""
    contents = {
        member.name: content
        for member in archive.files.values()
        if (content := unpacked.find(archive, member))
        and installed_path(member.name).startswith(f"{SITE_PACKAGES}/")
    }
    if not contents:
        return HollowWheel(archive.path, {})
    members = (Member(m.name, m.mode) if m.name in contents else m for m in archive.files.values())
    path = _write_copy(archive, members, folder)
    return HollowWheel(path, {site_path(name): file for name, file in contents.items()})


def metadata_copy(archive: Archive, folder: Path) -> Path:
    """Write a copy of the wheel that has only the files from which pip resolves."""
    names = (f"{find_dist_info(archive)}/{name}" for name in ("METADATA", "WHEEL"))
    return _write_copy(archive, (archive.files[n] for n in names if n in archive.files), folder)


def _write_copy(archive: Archive, members: Iterable[Member], folder: Path) -> Path:
    with (path := folder / archive.path.name).open("wb") as stream:
        writer = ZipWriter(stream)
        for member in members:
            writer.add(member, archive.packed(member))
        writer.finish()
    return path
