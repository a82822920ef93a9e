"""Where uv does not install as pip does: what is put right afterwards, and what pip must do."""

import re
import shutil
import zipfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from tfci.files import replacing
from tfci.wheels.layout import installed_path, is_executable, is_script, site_path
from tfci.wheels.zip.records import Member

_LIBRARY = re.compile(r"\.(so|dylib)(\.|$)")


def separate_libraries(own: Iterable[Member], site_packages: Path) -> None:
    """Give each library a file of its own.

    uv links identical files to one inode, and the loader would then take two libraries for one.
    """
    names = (site_path(member.name) for member in own if _LIBRARY.search(member.name))
    libraries = (site_packages / name for name in names if not name.startswith("/"))
    inodes = set()
    for library in filter(Path.is_file, libraries):
        if (inode := library.stat().st_ino) in inodes:
            with replacing(library) as copy:
                shutil.copy(library, copy)
        inodes.add(inode)


def reasons_for_pip(own: Collection[Member], dependencies: Iterable[Path]) -> Iterator[str]:
    """Yield each way in which uv's venv would differ. `own` are the tested wheel's files."""
    for member in own:
        # uv makes every script executable, and obeys a mode that lacks the bit of a regular file.
        if not is_executable(member.mode) and (member.mode & 0o111 or is_script(member.name)):
            yield f"pip does not make {member.name} executable"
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
