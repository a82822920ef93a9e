"""Where uv does not install as pip does: what is put right afterwards, and what pip must do."""

import csv
import shutil
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from posixpath import normpath

from tfci.files import replacing
from tfci.wheels.layout import has_library_suffix, is_executable, is_script, site_path
from tfci.wheels.zip.records import Member


def separate_libraries(own: Iterable[Member], site_packages: Path) -> None:
    """Give each library a file of its own.

    uv links identical files to one inode, and the loader would then take two libraries for one.
    """
    names = (site_path(member.name) for member in own if has_library_suffix(member.name))
    libraries = (site_packages / name for name in names if not name.startswith("/"))
    inodes = set()
    for library in filter(Path.is_file, libraries):
        if (inode := library.stat().st_ino) in inodes:
            with replacing(library) as copy:
                shutil.copy(library, copy)
        inodes.add(inode)


def reasons_for_pip(own: Collection[Member], site_packages: Path) -> Iterator[str]:
    """Yield each way in which the venv that uv made differs. `own` are the tested wheel's files."""
    for member in own:
        # uv makes every script executable, and obeys a mode that lacks the bit of a regular file.
        if not is_executable(member.mode) and (member.mode & 0o111 or is_script(member.name)):
            yield f"pip does not make {member.name} executable"
    # Which of two files wins a path depends on the order of installing.
    own_files = ((site_path(member.name), (member.size, member.crc)) for member in own)
    for files in (own_files, _recorded_files(site_packages)):
        contents: dict[str, object] = {}
        for path, content in files:
            if contents.setdefault(path, content) != content:
                yield f"Two files are installed as {path.removeprefix(f'{site_packages}/')}"


def _recorded_files(site_packages: Path) -> Iterator[tuple[str, object]]:
    """Yield the path and hash of each installed file, with the commands that uv generated."""
    for record in site_packages.glob("*.dist-info/RECORD"):
        with record.open(encoding="utf-8", errors="replace", newline="") as rows:
            for row in filter(None, csv.reader(rows)):
                yield normpath(f"{site_packages}/{row[0]}"), row[1:2]
