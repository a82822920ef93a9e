"""Recognising the wheels that uv would not install as pip does, so that pip installs them."""

import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from tfci.wheels.layout import installed_path, is_executable, is_script, site_path
from tfci.wheels.zip.records import Member

_LIBRARY = re.compile(r"\.(so|dylib)(\.|$)")


def reasons_for_pip(
    own: Collection[Member], not_from_uv: Collection[str], dependencies: Iterable[Path]
) -> Iterator[str]:
    """Yield each way in which uv's venv would differ. `own` are the files of the wheel under test.

    `not_from_uv` names those of them, by their path in site-packages, that tfci puts in place.
    """
    for member in own:
        # uv makes every script executable, and does not ask for the mode of a regular file.
        if not is_executable(member.mode) and (member.mode & 0o111 or is_script(member.name)):
            yield f"pip does not make {member.name} executable"
    # uv links identical files to one inode, and the loader then takes two libraries for one.
    libraries = [m for m in own if _LIBRARY.search(m.name) and site_path(m.name) not in not_from_uv]
    copies = Counter((member.size, member.crc) for member in libraries)
    for member in libraries:
        if copies[member.size, member.crc] > 1:
            yield f"{member.name} has a copy"
    # Which of two files wins a path depends on the order of installing.
    contents: dict[str, tuple[int, int]] = {}
    for members in (own, *map(_files_of, dependencies)):
        for member in members:
            content = member.size, member.crc
            if contents.setdefault(installed_path(member.name), content) != content:
                yield f"Two files are installed as {site_path(member.name)}"


def _files_of(wheel: Path) -> list[Member]:
    """List another project's wheel with zipfile, which accepts all that pip does."""
    with zipfile.ZipFile(wheel) as archive:
        files = (info for info in archive.infolist() if not info.is_dir())
        return [Member(info.filename, size=info.file_size, crc=info.CRC) for info in files]
