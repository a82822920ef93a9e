"""Writing the repaired wheel from the input, the patched files and auditwheel's output.

Names, modes and RECORD come out as they would if auditwheel had packed the whole wheel.
"""

import os
import stat
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from tfci.wheels.record import format_hash, format_rows
from tfci.wheels.scan import Scan
from tfci.wheels.zip.archive import Archive
from tfci.wheels.zip.deflate import deflate_each
from tfci.wheels.zip.records import DEFLATED, Member
from tfci.wheels.zip.writer import ZipWriter


@dataclass(frozen=True)
class Source:
    archive: Archive
    scan: Scan
    taken: set[str]
    """The files that the result takes from here."""
    loose: set[str]
    """Those of them that must be compressed again. The others' compressed bytes are copied."""


def assemble(
    path: Path,
    original: Source,
    patched: Sequence[Source],
    output: Source,
    dist_info: str,
    level: int,
) -> Scan:
    """Write the wheel, and return what a scan of it would find. A later source wins."""
    sources = {name: source for source in (original, *patched, output) for name in source.taken}
    record_name = f"{dist_info}/RECORD"
    sources.pop(record_name, None)
    names = sorted([*sources, record_name], key=lambda name: _sort_key(name, dist_info))
    scan = Scan()
    record = format_rows(_record_row(name, sources.get(name)) for name in names)
    scan.digests[record_name] = sha256(record).digest()
    names.remove(record_name)

    # auditwheel made this folder itself, so it shows the umask and the clock of its machine.
    new_folder = next(m for m in output.archive.directory.members if m.name == f"{dist_info}/")
    files = [(sources[name], sources[name].archive.files[name]) for name in names]
    loose = (source.archive.unpacked(m) for source, m in files if m.name in source.loose)
    compressed = deflate_each(loose, level)
    with path.open("wb") as stream:
        writer = ZipWriter(stream, _timestamp(original.archive, new_folder))
        for folder in _folders(original.archive, output.archive, new_folder.mode):
            writer.add(folder)
        for source, member in files:
            name = member.name
            packed = next(compressed) if name in source.loose else source.archive.packed(member)
            writer.add(
                member._replace(mode=_mode(member, new_folder.mode), method=DEFLATED), packed
            )
            scan.digests[name] = source.scan.digests[name]
            if name in source.scan.binaries:
                scan.binaries[name] = source.scan.binaries[name]
        mode = output.archive.files[record_name].mode
        member = Member(record_name, mode, len(record), zlib.crc32(record), DEFLATED)
        for packed in deflate_each([[record]], level):
            writer.add(member, packed)
        writer.finish()
    return scan


def _timestamp(original: Archive, new_folder: Member) -> int:
    """Choose the members' date. The current time would make each rerun's wheel differ."""
    if os.environ.get("SOURCE_DATE_EPOCH"):
        return new_folder.time
    return max(member.time for member in original.directory.members)


def _sort_key(name: str, dist_info: str) -> tuple[bool, str, bool, str]:
    """Sort as os.walk does: a folder's files, then its folders. `.dist-info` and RECORD go last."""
    folder, _, filename = name.rpartition("/")
    is_metadata = name.startswith(f"{dist_info}/")
    return is_metadata, folder.replace("/", "\0"), name == f"{dist_info}/RECORD", filename


def _record_row(name: str, source: Source | None) -> tuple[object, ...]:
    if not source:
        return name, "", ""
    return name, format_hash(source.scan.digests[name]), source.archive.files[name].size


def _folders(original: Archive, output: Archive, default_mode: int) -> list[Member]:
    with_entry = {member.name for member in original.directory.members if member.is_folder}
    names = sorted(f"{folder}/" for folder in original.folders | output.folders)
    return [Member(n, stat.S_IFDIR | 0o755 if n in with_entry else default_mode) for n in names]


def _mode(member: Member, default_folder_mode: int) -> int:
    permissions = member.mode & 0o777 | 0o600 if member.mode else default_folder_mode & 0o666
    return stat.S_IFREG | permissions
