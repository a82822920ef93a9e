"""Reading entry_points.txt line by line, as pip does through importlib.metadata."""

from typing import NamedTuple

from tfci.wheels import limits
from tfci.wheels.zip.archive import Archive

COMMAND_GROUPS = ("console_scripts", "gui_scripts")


class EntryPoint(NamedTuple):
    group: str
    name: str
    target: str
    """Empty for a line with no `=`."""


def read_entry_points(archive: Archive, member: str) -> list[EntryPoint]:
    content = archive.read(member, limits.METADATA_BYTES) if member in archive.files else b""
    entry_points, group = [], ""
    for line in map(str.strip, content.decode(errors="replace").splitlines()):
        if line.startswith("[") and line.endswith("]"):
            group = line.strip("[]")
        elif group and line and not line.startswith("#"):
            name, _, target = line.partition("=")
            entry_points.append(EntryPoint(group, name.strip(), target.strip()))
    return entry_points
