"""The small wheel that auditwheel is given in place of the real one."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from posixpath import basename, normpath

from tfci.wheels.record import format_rows, read_rows
from tfci.wheels.scan import Scan
from tfci.wheels.zip.archive import Archive
from tfci.wheels.zip.records import STORED
from tfci.wheels.zip.writer import ZipWriter


def stand_in_members(archive: Archive, dist_info: str, scan: Scan) -> set[str]:
    """Name the files that auditwheel opens: ELF files, `.dist-info`, and needed libraries."""
    elf_files = {name: binary for name, binary in scan.binaries.items() if binary.format == "ELF"}
    needed = {library for binary in elf_files.values() for library in binary.needed}
    return {
        name
        for name in archive.files
        if name in elf_files or name.startswith(f"{dist_info}/") or basename(name) in needed
    }


def write_stand_in(
    path: Path, archive: Archive, dist_info: str, names: set[str], summaries: Mapping[str, bytes]
) -> None:
    # auditwheel finds files through RECORD, so keep its order and any errors in it.
    left_out = archive.files.keys() - names
    rows = read_rows(archive, dist_info)
    record = format_rows(row for row in rows if not row or normpath(row[0]) not in left_out)
    replaced = {**summaries, f"{dist_info}/RECORD": record}
    with path.open("wb") as stream:
        writer = ZipWriter(stream)
        for member in map(archive.files.__getitem__, sorted(names)):
            if (content := replaced.get(member.name)) is None:
                writer.add(member, archive.packed(member))
            else:
                size, crc = len(content), zlib.crc32(content)
                writer.add(member._replace(size=size, crc=crc, method=STORED), [content])
        writer.finish()
